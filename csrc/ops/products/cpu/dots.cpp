// For a few tokens, bound by memory. The weights unpack in registers, and k lies along the lanes.
#include "ops/products/cpu/task.h"

namespace kp::cpu::KP_ISA {
namespace {

constexpr int kStreams = 4;

// The task's rows are cut into runs, and each step takes the next row of every run. So memory is
// read as that many long streams, which hardware prefetchers serve faster than one.
template <int kPerWord, typename Row>
void dot_rows(const ProductTask& task, const int (&places)[kStreams], int64_t token, const float* x,
              float* sums) {
  const GroupGemmParams& p = task.p;
  Row rows[kStreams];
  const float* scales[kStreams];
  for (int i = 0; i < kStreams; ++i) {
    const int64_t row = task.weight_row(places[i]);
    rows[i] = Row::of(p.b, task.group, row);
    const BlockScales& s = p.b.scales;
    scales[i] = s.data ? s.data + task.group * s.group + (row >> s.row_shift) * s.row : nullptr;
  }
  Floats totals[kStreams] = {};
  for (int64_t first = 0, k = p.k; first < k; first += kScaledBlock) {
    Floats parts[kStreams] = {};
    const auto add = [&](int64_t at, auto span) KP_INLINE_LAMBDA {
      const auto own = load_vector<Unpacked<kPerWord>>(x + (first + at) / kPerWord);
#pragma GCC unroll 4
      for (int i = 0; i < kStreams; ++i) {
        const auto w = rows[i].template at<kPerWord>(first + at, span);
        if constexpr (kPerWord == 2) {
          parts[i] = dot_pairs(bit_cast<Words>(w), bit_cast<Words>(own), parts[i]);
        } else {
          parts[i] = fma(w.vectors[0], own.vectors[0], parts[i]);
          parts[i] = fma(w.vectors[1], own.vectors[1], parts[i]);
        }
      }
    };
#pragma GCC unroll 4
    for (int i = 0; i < kStreams; ++i) {
      for (int line = 0; line < Row::bytes(kScaledBlock); line += 64) {
        prefetch(rows[i].data + Row::bytes(first), 1024 + line);
      }
    }
    if (k - first >= kScaledBlock) {
#pragma GCC unroll 4
      for (int at = 0; at < kScaledBlock; at += kBlock) add(at, Whole{});
    } else {
      for_blocks(k - first, add);
    }
    const int64_t block = first / kScaledBlock;
    const float of_token = p.a_scales.at(0, token, block);
#pragma GCC unroll 4
    for (int i = 0; i < kStreams; ++i) {
      const float scale = scales[0] ? scales[i][block * p.b.scales.block] * of_token : 1;
      totals[i] = fma(parts[i], splat(scale), totals[i]);
    }
  }
  for (int i = 0; i < kStreams; ++i) sums[places[i]] = sum_of_lanes(totals[i]);
}

template <int kPerWord>
void multiply(const ProductTask& task, float* sums, float* tokens) {
  const GroupGemmParams& p = task.p;
  const int64_t step = round_up(p.k, kBlock);
  for (int t = 0; t < task.tokens; ++t) {
    unpack_token<kPerWord>(tokens + t * step, p.input(task.first_token + t), p.k, p.b);
  }
  const int runs = p.gating ? kStreams / 2 : kStreams, length = ceil_div(task.columns, runs);
  with_format<kPerWord>(p.b, [&](auto format) {
    for (int column = 0; column < length; ++column) {
      int places[kStreams];
      for (int i = 0; i < kStreams; ++i)
        places[i] = i / runs * kTaskRows / 2 + i % runs * length + column;
      for (int t = 0; t < task.tokens; ++t) {
        dot_rows<kPerWord, decltype(format)>(task, places, task.first_token + t, tokens + t * step,
                                             sums + t * kTaskRows);
      }
    }
  });
}

}  // namespace

int64_t dots_bytes(const GroupGemmParams& p) {
  return round_up(kFewTokens * round_up(p.k, kBlock) * sizeof(float), 64);
}

void multiply_by_dots(const ProductTask& task, float* sums, Arena arena) {
  float* const tokens = arena.take(0);
  if constexpr (kHasDotPairs) {
    if (task.p.math() == Float::bf16) return multiply<kHasDotPairs ? 2 : 1>(task, sums, tokens);
  }
  multiply<1>(task, sums, tokens);
}

}  // namespace kp::cpu::KP_ISA
