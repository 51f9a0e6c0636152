#include <algorithm>

#include "core/moe.h"
#include "cpu/dispatch.h"
#include "cpu/simd/block.h"
#include "cpu/simd/output.h"
#include "cpu/threads.h"

namespace kp::cpu::KP_ISA {
namespace {

// A token's rows are summed in registers, a group at a time. Where there are several groups, their
// running sums pass through a strip on the stack.
constexpr int64_t kGroupRows = 16, kStripWidth = 2048;
constexpr int64_t kPrefetchBytes = 512;

template <typename T>
struct Group {
  Floats weights[kGroupRows];
  const T* rows[kGroupRows];
  int64_t count;

  Group(const MoeCombineResultParams& p, int64_t token, int64_t first)
      : count(std::min(kGroupRows, p.topk - first)) {
    for (int64_t j = 0; j < count; ++j) {
      const int64_t entry = token * p.topk + first + j;
      rows[j] = p.gemm2.at<T>(entry);
      with_type(p.weight_dtype, [&](auto type) {
        weights[j] = plain_nan(splat(to_float(*p.weights.at<decltype(type)>(entry))));
      });
    }
  }

  template <typename Span>
  KP_INLINE Block add_to(Block sum, int64_t column, Span span) const {
    for (int64_t j = 0; j < count; ++j) {
      prefetch_block(rows[j] + column, kPrefetchBytes);
      sum = fma(load(rows[j] + column, span), weights[j], sum);
    }
    return sum;
  }
};

template <typename T>
void combine_tokens(const MoeCombineResultParams& p, int64_t begin, int64_t end) {
  const int64_t row_bytes = p.width * sizeof(T);
  const int64_t last_first = std::max<int64_t>(p.topk - 1, 0) / kGroupRows * kGroupRows;
  const Output output(p.tokens * row_bytes);
  Block strip[kStripWidth / kBlock];
  for (int64_t token = begin; token < end; ++token) {
    T* out = p.out.at<T>(token);
    const bool stream = output.streams(out, row_bytes);
    const Group<T> last(p, token, last_first);
    for (int64_t start = 0; start < p.width; start += kStripWidth) {
      const int64_t width = std::min(kStripWidth, p.width - start);
      for (int64_t first = 0; first < last_first; first += kGroupRows) {
        const Group<T> group(p, token, first);
        for_blocks(width, [&](int64_t i, auto span) {
          strip[i / kBlock] = group.add_to(first ? strip[i / kBlock] : Block{}, start + i, span);
        });
      }
      for_blocks(width, [&](int64_t i, auto span) {
        const Block sum = last.add_to(last_first ? strip[i / kBlock] : Block{}, start + i, span);
        store(out + start + i, sum, span, stream);
      });
    }
  }
}

}  // namespace

void moe_combine_result(const MoeCombineResultParams& p, const Context&) {
  const int64_t token_bytes = (p.topk + 1) * p.width * size_of(p.dtype);
  parallel_ranges(p.tokens, token_bytes, [&](int64_t begin, int64_t end) {
    with_type(p.dtype, [&](auto type) { combine_tokens<decltype(type)>(p, begin, end); });
  });
}

}  // namespace kp::cpu::KP_ISA

KP_CPU_DISPATCH(moe_combine_result)
