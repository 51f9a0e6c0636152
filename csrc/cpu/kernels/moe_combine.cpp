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
constexpr int kBlocksAtOnce = kLanes == 16 ? 2 : 4;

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

  // Adds the rows' blocks at `column` to `sums`, and prefetches `ahead` bytes beyond them.
  template <int kBlocks, typename Span>
  KP_INLINE void add_to(Block (&sums)[kBlocks], int64_t column, int64_t ahead, Span span) const {
    for (int64_t j = 0; j < count; ++j) {
      const T* row = rows[j] + column;
      for (size_t line = 0; line < kBlocks * kBlock * sizeof(T); line += 64)
        prefetch<kL2>(row, ahead + line);
#pragma GCC unroll 4
      for (int b = 0; b < kBlocks; ++b)
        sums[b] = fma(load(row + b * kBlock, span), weights[j], sums[b]);
    }
  }
};

// Columns `start` to `stop` of one token.
template <typename T>
struct Strip {
  Block running[kStripWidth / kBlock];
  T* out;
  int64_t start, stop;
  int64_t bytes_ahead;  // to the same place in a later token, which is prefetched
  bool stream;

  void add(const Group<T>& group, bool is_first, bool is_last) {
    constexpr int64_t kStep = kBlocksAtOnce * kBlock;
    int64_t column = start;
    for (; column + kStep <= stop; column += kStep) {
      add<kBlocksAtOnce>(group, is_first, is_last, column, Whole{});
    }
    for_blocks(stop - column,
               [&](int64_t i, auto span) { add<1>(group, is_first, is_last, column + i, span); });
  }

  template <int kBlocks, typename Span>
  KP_INLINE void add(const Group<T>& group, bool is_first, bool is_last, int64_t column,
                     Span span) {
    Block* const kept = running + (column - start) / kBlock;
    Block sums[kBlocks];
#pragma GCC unroll 4
    for (int b = 0; b < kBlocks; ++b) sums[b] = is_first ? Block{} : kept[b];
    group.add_to(sums, column, bytes_ahead, span);
#pragma GCC unroll 4
    for (int b = 0; b < kBlocks; ++b) {
      if (is_last) {
        store(out + column + b * kBlock, sums[b], span, stream);
      } else {
        kept[b] = sums[b];
      }
    }
  }
};

template <typename T>
void combine_tokens(const MoeCombineResultParams& p, int64_t begin, int64_t end) {
  const int64_t row_bytes = p.width * sizeof(T);
  const Output output(p.tokens * row_bytes);
  const RowAhead ahead(p.topk * row_bytes, end);
  Strip<T> strip;
  for (int64_t token = begin; token < end; ++token) {
    strip.bytes_ahead = p.gemm2.at<char>(ahead(token) * p.topk) - p.gemm2.at<char>(token * p.topk);
    strip.out = p.out.at<T>(token);
    strip.stream = output.streams(strip.out, row_bytes);
    for (strip.start = 0; strip.start < p.width; strip.start = strip.stop) {
      strip.stop = std::min(strip.start + kStripWidth, p.width);
      for (int64_t first = 0; first == 0 || first < p.topk; first += kGroupRows) {
        strip.add(Group<T>(p, token, first), first == 0, first + kGroupRows >= p.topk);
      }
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
