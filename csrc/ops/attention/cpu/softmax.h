// The running softmax. As much of the scale as cannot overflow is folded into q.
#pragma once

#include <cmath>

#include "cpu/simd/any_row.h"
#include "cpu/simd/math.h"
#include "ops/attention/cpu/task.h"

namespace kp::cpu::KP_ISA {

constexpr float kMinusInfinity = -__builtin_inff();

KP_INLINE ScaleFactors scale_factors(const AttentionParams& p) { return {p.scale, 1}; }

// Calls work(T{}) with the element type of K and V.
template <typename Work>
KP_INLINE void with_cache_type(const AttentionParams& p, const Work& work) {
  p.has_fp8_cache ? work(Fp8{}) : with_type(p.kv_type(), work);
}

inline void cap_scores(Floats* scores, int vectors, ScoreCap cap) {
  for (int i = 0; cap && i < vectors; ++i) {
    scores[i] = clamp_size(scores[i] * tanhc(scores[i] * cap.slope), cap.limit);
  }
}

// Makes pairs of bf16 of q, times the fold's sign and power of two, which is exact.
class PairedQuery {
 public:
  explicit PairedQuery(ScaleFactors scale) : most_(0x1p64f / scale.unit) {
    int exponent;
    rest_ = 2 * std::fabs(std::frexp(scale.fold, &exponent));
    factor_ = scale.fold / rest_;
  }

  KP_INLINE void store(float* to, Block q) {
    const Block scaled = q * splat(factor_);
    for (const auto& [given, held] : {Block{q.a, abs(scaled.a)}, Block{q.b, abs(scaled.b)}}) {
      is_extreme_ |= given != 0 && !(held >= 0x1p-126f && held <= most_);
    }
    KP_ISA::store(reinterpret_cast<Bf16*>(to), scaled);
  }

  // Instructions on pairs take a subnormal for 0. This is 0 if one in q or k could change a score.
  float rest_of_fold() const { return most_ < 1 || lanes_set(is_extreme_) ? 0 : rest_; }

 private:
  float most_, rest_, factor_;
  Ints is_extreme_{};
};

// What is subtracted from the scores. While every score is -inf, any finite number gives zeros.
KP_INLINE Floats shift_for(Floats top) { return top == kMinusInfinity ? Floats{} : top; }
KP_INLINE float shift_for(float top) { return top == kMinusInfinity ? 0 : top; }

// Which keys of a tile each lane's row sees.
class LaneMask {
 public:
  void set(int lane, const Visible& visible, Tile tile) {
    const auto within = [&](int64_t key) {
      return static_cast<int32_t>(AttentionParams::clamp(key - tile.first, 0, tile.count));
    };
    prefix_[lane] = within(visible.prefix);
    begin_[lane] = within(visible.begin);
    end_[lane] = within(visible.end);
  }

  // Whatever a hidden key's score is, even NaN, it becomes -inf.
  KP_INLINE Floats apply(Floats scores, Ints keys) const {
    const auto below = [&](const int32_t* edges) { return keys < load_vector<Ints>(edges); };
    const Ints sees = below(prefix_) | (below(end_) & ~below(begin_));
    return sees ? scores : splat(kMinusInfinity);
  }

 private:
  int32_t prefix_[kLanes] = {}, begin_[kLanes] = {}, end_[kLanes] = {};
};

// Whether every query from `first` to `last` sees all of the tile.
KP_INLINE bool sees_all(const Visible& first, const Visible& last, Tile tile) {
  const int64_t stop = tile.first + tile.count;
  return stop <= first.prefix || (tile.first >= last.begin && stop <= first.end);
}

// One row's state over some keys: total = Σ weight, and sums = Σ weight · v. The top's weight is 1.
struct RowState {
  float top, total;
  float* sums;  // padded to whole blocks
};

// Takes each task's rows. Those of a split wait in scratch, to be merged in the order of the keys.
class Results {
 public:
  Results(const AttentionParams& params, float* partials, int64_t most_splits)
      : p_(params), scale_(scale_factors(params)), partials_(partials), most_splits_(most_splits) {}

  static int64_t floats_per_partial(const AttentionParams& p) {
    return round_up(p.value_size + 2, kBlock);
  }

  void take(const Task& task, int64_t head, int64_t row, const RowState& state) const {
    const Place place = place_of(p_, task, head, row);
    if (task.splits == 1) return finish(place, state);
    float* partial = partial_of(place, task.split);
    std::copy_n(state.sums, p_.value_size, partial);
    std::fill(partial + p_.value_size, partial + floats_per_partial(p_), 0.0f);
    partial[p_.value_size] = state.top;
    partial[p_.value_size + 1] = state.total;
  }

  void merge(Place place, int64_t splits) const {
    const int size = p_.value_size;
    alignas(64) float sums[kMaxHeadSize];
    std::fill_n(sums, round_up(size, kBlock), 0.0f);
    RowState merged{kMinusInfinity, 0, sums};
    for (int64_t split = 0; split < splits; ++split) {
      merged.top = std::max(merged.top, partial_of(place, split)[size]);
    }
    for (int64_t split = 0; split < splits; ++split) {
      const float* partial = partial_of(place, split);
      const float weight = std::exp2((partial[size] - shift_for(merged.top)) * scale_.gain);
      merged.total += weight * partial[size + 1];
      for (int i = 0; i < size; i += kBlock) {
        store(sums + i, fma(load(partial + i), splat(weight), load(sums + i)));
      }
    }
    finish(place, merged);
  }

 private:
  float* partial_of(Place place, int64_t split) const {
    const int64_t row =
        ((p_.is_paged() ? 0 : place.batch_index * p_.q_tokens) + place.token) * p_.q_heads +
        place.head;
    return partials_ + (row * most_splits_ + split) * floats_per_partial(p_);
  }

  // Adds the sink, normalises, and stores.
  void finish(Place place, RowState state) const {
    float weight = 1;
    double logit = double{state.top} * scale_.unit;  // the greatest, which fp32 may not hold
    if (p_.sink.data) {
      const double sink = *at<const float>(p_.sink, place), top = std::max(logit, sink);
      const auto weight_of = [shift = top == kMinusInfinity ? 0 : top](double x) {
        return std::exp(static_cast<float>(x - shift));
      };
      weight = weight_of(logit);
      state.total = state.total * weight + weight_of(sink);
      logit = top;
    }
    if (p_.lse.data) *at<float>(p_.lse, place) = static_cast<float>(logit + std::log(state.total));
    const Floats factor = splat(state.total == 0 ? 0 : weight / state.total * p_.value_scale);
    with_type(p_.dtype, [&](auto type) {
      using T = decltype(type);
      T* out = at<T>(p_.out, place);
      for_blocks(p_.value_size, [&](int64_t i, auto span) {
        const Block x = map(plain_nan, load(state.sums + i) * factor);
        store(out + i, kSplitsEvenOdd<T> ? split_even_odd(x) : x, span);
      });
    });
  }

  const AttentionParams& p_;
  const ScaleFactors scale_;
  float* const partials_;
  const int64_t most_splits_;
};

// The two kernels. Each takes what it needs from `arena`, which the function before it measures.
int64_t narrow_bytes(const AttentionParams&, int64_t kv_heads, int64_t rows);
void attend_narrow(const AttentionParams&, const Task&, const Results&, Arena arena);
int64_t wide_bytes(const AttentionParams&, int64_t rows);
void attend_wide(const AttentionParams&, const Task&, const Results&, Arena arena);

}  // namespace kp::cpu::KP_ISA
