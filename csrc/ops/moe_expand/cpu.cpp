#include "cpu/dispatch.h"
#include "cpu/indices.h"
#include "cpu/simd/output.h"
#include "cpu/threads.h"
#include "ops/moe_expand/params.h"

namespace kp::cpu::KP_ISA {

void moe_expand_input(const MoeExpandParams& p, const Context&) {
  constexpr const char* op = "moe_expand_input";
  check_indices(op, "gather_index", p.sources, p.entries, p.tokens, Negatives::padding);
  if (p.starts) {
    check_indices(op, "cusum_token_count", p.starts, p.end_expert + 1, p.entries + 1,
                  Negatives::refused);
  }
  parallel_ranges(p.entries, 2 * p.row_bytes, [&](int64_t begin, int64_t end) {
    const Output output(p.entries * p.row_bytes);
    for (int64_t row = begin; row < end; ++row) {
      if (const int64_t source = p.source_of(row); source >= 0) {
        output.copy(p.out.at<char>(row), p.input.at<char>(source), p.row_bytes);
      } else {
        std::memset(p.out.at<char>(row), 0, p.row_bytes);
      }
    }
  });
}

}  // namespace kp::cpu::KP_ISA

KP_CPU_DISPATCH(moe_expand_input)
