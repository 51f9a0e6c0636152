#include <algorithm>

#include "cpu/dispatch.h"
#include "cpu/simd/block.h"
#include "cpu/simd/output.h"
#include "cpu/threads.h"
#include "ops/moe_combine/params.h"

namespace kp::cpu::KP_ISA {
namespace {

// A token's rows are summed in registers, a group at a time. Where there are several groups, their
// running sums pass through a strip on the stack.
constexpr int64_t kGroupRows = 16, kStripWidth = 2048;

// A scout prefetches a later token, at the rate at which this one is read. This one goes to the
// same place in each row.
struct ScoutAcross {
  static constexpr int kBlocksAtOnce = kLanes == 16 ? 2 : 4;
  int64_t bytes_ahead;

  static ScoutAcross of(const char* now, const char* later, int64_t, int64_t) {
    return {later - now};
  }
  KP_INLINE void advance(const void* now, int bytes) const {
    for (int line = 0; line < bytes; line += 64) prefetch<kL2>(now, bytes_ahead + line);
  }
};

// This one takes the rows one after another. That is faster into L1, and slower into L2.
struct ScoutAlong {
  static constexpr int kBlocksAtOnce = 1;
  const char* first_row;
  int64_t row_bytes, stride, row, column;  // in bytes

  static ScoutAlong of(const char*, const char* later, int64_t row_bytes, int64_t stride) {
    return {later, row_bytes, stride, 0, 0};
  }
  KP_INLINE void advance(const void*, int bytes) {
    for (int line = 0; line < bytes; line += 64) prefetch<kL1>(first_row, row + column + line);
    column += bytes;
    if (column >= row_bytes) column -= row_bytes, row += stride;
  }
};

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

  // Adds the rows' blocks at `column` to `sums`.
  template <int kBlocks, typename Span, typename Scout>
  KP_INLINE void add_to(Block (&sums)[kBlocks], int64_t column, Span span, Scout& scout) const {
    for (int64_t j = 0; j < count; ++j) {
      const T* row = rows[j] + column;
      scout.advance(row, kBlocks * kBlock * sizeof(T));
#pragma GCC unroll 4
      for (int b = 0; b < kBlocks; ++b)
        sums[b] = fma(load(row + b * kBlock, span), weights[j], sums[b]);
    }
  }
};

// Columns `start` to `stop` of one token.
template <typename T, typename Scout>
struct Strip {
  Block running[kStripWidth / kBlock];
  T* out;
  int64_t start, stop;
  bool stream;

  KP_INLINE void add(const Group<T>& group, bool is_first, bool is_last, Scout& scout) {
    constexpr int64_t kStep = Scout::kBlocksAtOnce * kBlock;
    int64_t column = start;
    for (; column + kStep <= stop; column += kStep) {
      add<Scout::kBlocksAtOnce>(group, is_first, is_last, column, Whole{}, scout);
    }
    for_blocks(stop - column, [&](int64_t i, auto span) KP_INLINE_LAMBDA {
      add<1>(group, is_first, is_last, column + i, span, scout);
    });
  }

  template <int kBlocks, typename Span>
  KP_INLINE void add(const Group<T>& group, bool is_first, bool is_last, int64_t column, Span span,
                     Scout& scout) {
    Block* const kept = running + (column - start) / kBlock;
    Block sums[kBlocks];
#pragma GCC unroll 4
    for (int b = 0; b < kBlocks; ++b) sums[b] = is_first ? Block{} : kept[b];
    group.add_to(sums, column, span, scout);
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

template <typename T, typename Scout>
void combine_tokens(const MoeCombineResultParams& p, int64_t begin, int64_t end) {
  const int64_t row_bytes = p.width * sizeof(T);
  const Output output(p.tokens * row_bytes);
  const RowAhead ahead(p.topk * row_bytes, end);
  Strip<T, Scout> strip;
  for (int64_t token = begin; token < end; ++token) {
    Scout scout = Scout::of(p.gemm2.at<char>(token * p.topk),
                            p.gemm2.at<char>(ahead(token) * p.topk), row_bytes, p.gemm2.stride[0]);
    strip.out = p.out.at<T>(token);
    strip.stream = output.streams(strip.out, row_bytes);
    for (strip.start = 0; strip.start < p.width; strip.start = strip.stop) {
      strip.stop = std::min(strip.start + kStripWidth, p.width);
      for (int64_t first = 0; first == 0 || first < p.topk; first += kGroupRows) {
        strip.add(Group<T>(p, token, first), first == 0, first + kGroupRows >= p.topk, scout);
      }
    }
  }
}

}  // namespace

void moe_combine_result(const MoeCombineResultParams& p, const Context&) {
  const int64_t token_bytes = (p.topk + 1) * p.width * size_of(p.dtype);
  parallel_ranges(p.tokens, token_bytes, [&](int64_t begin, int64_t end) {
    with_type(p.dtype, [&](auto type) {
      with_cache_for_rows([&](auto cache) {
        using Scout = std::conditional_t<decltype(cache)::value == kL1, ScoutAlong, ScoutAcross>;
        combine_tokens<decltype(type), Scout>(p, begin, end);
      });
    });
  });
}

}  // namespace kp::cpu::KP_ISA

KP_CPU_DISPATCH(moe_combine_result)
