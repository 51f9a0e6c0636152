#include "cpu/dispatch.h"
#include "cpu/simd/any_row.h"
#include "cpu/threads.h"
#include "ops/lse_combine/params.h"

namespace kp::cpu::KP_ISA {

void lse_combine(const LseCombineParams& p, const Context&) {
  parallel_ranges(p.rows, 3 * p.width * size_of(p.out.type), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const Shares shares(p, row, [](float x) { return __builtin_exp2f(x); });
      const AnyRow out = p.out[row], first = p.first[row], second = p.second[row];
      for_blocks(p.width, [&](int64_t i, auto span) KP_INLINE_LAMBDA {
        prefetch((first + i).bytes_on(kPageBytes)), prefetch((second + i).bytes_on(kPageBytes));
        const Block a = shares.has_first ? load(first + i, span) : Block{};
        const Block b = shares.has_second ? load(second + i, span) : Block{};
        store(out + i, fma(a, splat(shares.first), b * splat(shares.second)), span);
      });
    }
  });
}

}  // namespace kp::cpu::KP_ISA

KP_CPU_DISPATCH(lse_combine)
