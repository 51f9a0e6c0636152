// The wide kernel's inner loops. Rows lie along the lanes, so both products are the matrix core's,
// and the softmax never crosses lanes.
#pragma once

#include "cpu/matrix/core.h"
#include "cpu/simd/output.h"
#include "ops/attention/cpu/softmax.h"

namespace kp::cpu::KP_ISA {

// Up to kRows rows. `q` is [word][vector], and `sums` [column][vector].
template <typename Unit>
struct Panel {
  static constexpr int kRows = Unit::kMostVectors * kLanes;

  Floats top[Unit::kMostVectors], total[Unit::kMostVectors];
  Floats *q, *sums;
  int rows, vectors;
  Visible visible[kRows];
};

// Runs of memory that are wanted next, to be prefetched one by one amid the arithmetic.
struct Wanted {
  const char* const* next;
  const char* const* end;
  int bytes;

  KP_INLINE void operator()() {
    if (next == end) return;
    for (int line = 0; line < bytes; line += 64) prefetch(*next, line);
    ++next;
  }
};

// One panel's meeting with some of a tile's keys: it is scored, softened, and then weighed.
template <typename Unit>
class Meeting {
 public:
  // The keys that the second product takes at once.
  static constexpr int kKeyStep = Unit::kInnerStep * Unit::kPerWord;

  Meeting() = default;
  Meeting(Panel<Unit>* panel, Tile part, Floats* scores, float gain)
      : panel_(panel), part_(part), scores_(scores), gain_(gain) {}

  explicit operator bool() const { return panel_; }

  template <typename Meanwhile>
  void score(Matrix keys, int words, Meanwhile& meanwhile) const {
    with_vectors<Unit>(panel_->vectors, [&](auto vectors) {
      Unit::template multiply<vectors>(keys, panel_->q, part_.count, words,
                                       Overwrite<vectors>{scores_}, meanwhile);
    });
  }

  // Finds the new tops. Keys up to a multiple of kKeyStep get no weight.
  void begin_softening(ScoreCap cap) {
    Panel<Unit>& panel = *panel_;
    cap_scores(scores_, part_.count * panel.vectors, cap);
    if (!sees_all(panel.visible[0], panel.visible[panel.rows - 1], part_)) mask();
    padded_ = round_up(part_.count, kKeyStep);
    std::fill(scores_ + part_.count * panel.vectors, scores_ + padded_ * panel.vectors,
              splat(kMinusInfinity));
    with_vectors<Unit>(panel.vectors, [&](auto vectors) {
      Floats top[vectors];
      std::copy_n(panel.top, +vectors, top);
      for (int key = 0; key < part_.count; ++key) {
        for (int n = 0; n < vectors; ++n) top[n] = max(scores_[key * vectors + n], top[n]);
      }
      for (int n = 0; n < vectors; ++n) {
        shift_[n] = shift_for(top[n]);
        factors_[n] = exp2_bounded((panel.top[n] - shift_[n]) * gain_);
        panel.top[n] = top[n];
        added_[n] = Floats{};
      }
    });
  }

  // Turns up to this many more keys' scores into weights, which are words of the unit's.
  KP_INLINE void soften(int keys) {
    const int stop = std::min(softened_ + keys, padded_);
    if (softened_ == stop) return;
    with_vectors<Unit>(panel_->vectors, [&](auto vectors) KP_INLINE_LAMBDA {
      Floats* const scores = scores_;
      Floats added[vectors], shift[vectors];
      const float gain = gain_;
      for (int n = 0; n < vectors; ++n) added[n] = added_[n], shift[n] = shift_[n];
      for (int key = softened_; key < stop; key += Unit::kPerWord) {
        for (int n = 0; n < vectors; ++n) {
          Floats weight = exp2_bounded((scores[key * vectors + n] - shift[n]) * gain);
          added[n] += weight;
          if constexpr (Unit::kPerWord == 2) {
            const Floats odd = exp2_bounded((scores[(key + 1) * vectors + n] - shift[n]) * gain);
            added[n] += odd;
            weight = bit_cast<Floats>(narrow_bf16(weight, odd));
          }
          scores[key / Unit::kPerWord * vectors + n] = weight;
        }
      }
      for (int n = 0; n < vectors; ++n) added_[n] = added[n];
    });
    softened_ = stop;
  }

  void end_softening() {
    soften(padded_);
    for (int n = 0; n < panel_->vectors; ++n) {
      panel_->total[n] = fma(panel_->total[n], factors_[n], added_[n]);
    }
  }

  // `values` is [column][word], from the part's first key on.
  template <typename Meanwhile>
  void weigh(Matrix values, int columns, Meanwhile& meanwhile) const {
    with_vectors<Unit>(panel_->vectors, [&](auto vectors) {
      Unit::template multiply<vectors>(values, scores_, columns, padded_ / Unit::kPerWord,
                                       Rescale<vectors>{panel_->sums, factors_}, meanwhile);
    });
  }

  int64_t first_key() const { return part_.first; }

 private:
  template <int kVectors>
  struct Rescale {
    Floats* to;
    const Floats* factors;
    KP_INLINE void operator()(int i, int n, Floats sums) const {
      to[i * kVectors + n] = fma(to[i * kVectors + n], factors[n], sums);
    }
  };

  void mask() const {
    const Panel<Unit>& panel = *panel_;
    for (int n = 0; n < panel.vectors; ++n) {
      LaneMask mask;
      for (int lane = 0; lane < kLanes; ++lane) {
        mask.set(lane, panel.visible[std::min(n * kLanes + lane, panel.rows - 1)], part_);
      }
      for (int key = 0; key < part_.count; ++key) {
        Floats& score = scores_[key * panel.vectors + n];
        score = mask.apply(score, Ints{} + key);
      }
    }
  }

  Floats shift_[Unit::kMostVectors], factors_[Unit::kMostVectors], added_[Unit::kMostVectors];
  Panel<Unit>* panel_ = nullptr;
  Tile part_{};
  Floats* scores_ = nullptr;
  float gain_ = 0;
  int padded_ = 0, softened_ = 0;
};

}  // namespace kp::cpu::KP_ISA
