// The wide kernel's inner loops. Rows lie along the lanes, so both products are the same loop over
// broadcast elements of K or V, neither needs a transpose, and the softmax never crosses lanes.
#pragma once

#include "cpu/simd/output.h"
#include "ops/attention/cpu/softmax.h"

namespace kp::cpu::KP_ISA {

// 4 × 3 accumulators, 3 operands and one broadcast fill the 16 registers of AVX2.
constexpr int kPanelVectors = 3;
constexpr int kPanelRows = kPanelVectors * kLanes;

// Up to kPanelRows rows. `q` and `sums` are [column][vector].
struct Panel {
  Floats top[kPanelVectors], total[kPanelVectors];
  Floats *q, *sums;
  int rows, vectors;
  Visible visible[kPanelRows];
};

// A matrix of floats whose elements are broadcast. Steps are in elements.
struct Scalars {
  const float* data;
  int64_t outer_step, inner_step;
};

// Runs of memory that are wanted next, to be prefetched one by one amid the arithmetic.
struct Wanted {
  const char* const* next;
  const char* const* end;
  int bytes;

  KP_INLINE void prefetch_one() {
    if (next == end) return;
    for (int line = 0; line < bytes; line += 64) prefetch(*next, line);
    ++next;
  }
};

// Trades bit kBit of the lane for which of two vectors it is in.
template <int kBit, int kSecond>
struct Trade {
  static constexpr int lane(int i) {
    return (i & ~kBit) + kSecond * kBit + (i & kBit ? kLanes : 0);
  }
};

template <int kBit = 1>
KP_INLINE void transpose(Floats (&x)[kLanes]) {
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; ++i) {
    if (i & kBit) continue;
    const Floats a = x[i], b = x[i + kBit];
    x[i] = shuffle<Trade<kBit, 0>>(a, b);
    x[i + kBit] = shuffle<Trade<kBit, 1>>(a, b);
  }
  if constexpr (2 * kBit < kLanes) transpose<2 * kBit>(x);
}

// Transposes and scales a square of kLanes × kLanes.
inline void transpose(float* to, int64_t to_step, const float* from, int64_t from_step,
                      float scale) {
  Floats x[kLanes];
  for (int i = 0; i < kLanes; ++i) x[i] = load_vector<Floats>(from + i * from_step) * scale;
  transpose(x);
  for (int i = 0; i < kLanes; ++i) store_vector(to + i * to_step, x[i]);
}

// c[i] = c[i] · factor + Σ_j a[i][j] · b[j], where c[i] and b[j] are kVectors vectors of rows.
// Without `factors`, c is only written. It takes `outer` up to a multiple of 8.
template <int kVectors>
[[gnu::noinline]] void multiply(Floats* c, Scalars a, const Floats* b, int outer, int inner,
                                const Floats* factors, Wanted& wanted) {
  constexpr int kOuter = kVectors == 1 || kLanes == 16 ? 8 : 4;
  for (int first = 0; first < outer; first += kOuter, c += kOuter * kVectors) {
    wanted.prefetch_one();
    Floats sums[kOuter][kVectors] = {};
    const float* scalars = a.data + first * a.outer_step;
#pragma GCC unroll 4
    for (int64_t j = 0; j < inner; ++j, scalars += a.inner_step) {
      for (int i = 0; i < kOuter; ++i) {
        const Floats scalar = splat(scalars[i * a.outer_step]);
        for (int n = 0; n < kVectors; ++n) {
          sums[i][n] = fma(scalar, b[j * kVectors + n], sums[i][n]);
        }
      }
    }
#pragma GCC unroll 8
    for (int i = 0; i < kOuter; ++i) {
#pragma GCC unroll 3
      for (int n = 0; n < kVectors; ++n) {
        Floats& to = c[i * kVectors + n];
        to = factors ? fma(to, factors[n], sums[i][n]) : sums[i][n];
      }
    }
  }
}

inline void mask_scores(const Panel& panel, Tile tile, Floats* scores) {
  for (int n = 0; n < panel.vectors; ++n) {
    LaneMask mask;
    for (int lane = 0; lane < kLanes; ++lane) {
      mask.set(lane, panel.visible[std::min(n * kLanes + lane, panel.rows - 1)], tile);
    }
    for (int key = 0; key < tile.count; ++key) {
      Floats& score = scores[key * panel.vectors + n];
      score = mask.apply(score, Ints{} + key);
    }
  }
}

// Adds a tile's keys to a panel.
template <int kVectors>
void absorb(const AttentionParams& p, Panel& panel, Tile tile, Scalars keys, Scalars values,
            Floats* scores, Wanted& wanted) {
  multiply<kVectors>(scores, keys, panel.q, tile.count, p.head_size, nullptr, wanted);
  if (!sees_all(panel.visible[0], panel.visible[panel.rows - 1], tile)) {
    mask_scores(panel, tile, scores);
  }

  const float gain = scale_factors(p).gain;
  Floats top[kVectors], shift[kVectors], total[kVectors] = {}, factors[kVectors];
  std::copy_n(panel.top, kVectors, top);
  for (int key = 0; key < tile.count; ++key) {
    for (int n = 0; n < kVectors; ++n) top[n] = max(scores[key * kVectors + n], top[n]);
  }
  for (int n = 0; n < kVectors; ++n) shift[n] = shift_for(top[n]);
  for (int key = 0; key < tile.count; ++key) {
    for (int n = 0; n < kVectors; ++n) {
      Floats& score = scores[key * kVectors + n];
      total[n] += score = exp2_bounded((score - shift[n]) * gain);
    }
  }
  for (int n = 0; n < kVectors; ++n) {
    factors[n] = exp2_bounded((panel.top[n] - shift[n]) * gain);
    panel.total[n] = fma(panel.total[n], factors[n], total[n]);
    panel.top[n] = top[n];
  }
  multiply<kVectors>(panel.sums, values, scores, p.value_size, tile.count, factors, wanted);
}

}  // namespace kp::cpu::KP_ISA
