// A task's last tokens, where they would leave much of a panel's vector idle. They share the
// panels' blocks of weights, but k lies along the lanes.
#pragma once

#include "cpu/matrix/transpose.h"
#include "ops/products/cpu/task.h"

namespace kp::cpu::KP_ISA {

template <typename Unit>
class Leftovers {
  // A vector of sums holds this many rows, of each of two tokens.
  static constexpr int kRows = kLanes / 2, kRuns = kTaskRows / kRows, kPerWord = Unit::kPerWord;

 public:
  // Adding up the lanes makes such a token about a third dearer.
  static constexpr int kMost = Unit::kRunsApart ? 0 : kLanes * 5 / 16 * 2;
  static int among(int tokens) { return tokens % kLanes <= kMost ? tokens % kLanes : 0; }

  Leftovers(int tokens, int64_t words, Arena& arena)
      : first_(tokens - among(tokens)),
        count_(among(tokens)),
        step_(words + kLanes),
        held_(arena.take(kMost * step_)),
        sums_(arena.take<Floats>(kMost / 2 * kRuns)) {}

  void clear() { std::fill_n(sums_, ceil_div(count_, 2) * kRuns, Floats{}); }

  void hold(const ProductTask& task, int64_t first, int64_t end) {
    for (int t = 0; t < round_up(count_, 2); ++t) {
      unpack_token<kPerWord>(held_ + t * step_, task.p.input(token(task, t)) + first, end - first,
                             task.p.b);
    }
  }

  // Adds `words` of some rows' products, from word `at` of what it holds. That lies in `block` of
  // the scales.
  template <typename Meanwhile>
  [[gnu::noinline]] void add(const ProductTask& task, Matrix weights, const float* of_rows,
                             int first_sum, int rows, int64_t at, int words, int64_t block,
                             Meanwhile& meanwhile) {
    for (int row = 0; count_ && row < rows; row += kRows) {
      meanwhile();
      for (int t = 0; t < count_; t += 2) {
        Floats parts[kLanes] = {};
        for (int word = 0; word < words; word += kLanes) {
#pragma GCC unroll 16
          for (int i = 0; i < kLanes; ++i) {
            parts[i] = Unit::add_products(
                load_vector<Floats>(weights.from(row + i / 2, word).data),
                load_vector<Floats>(held_ + (t + i % 2) * step_ + at + word), parts[i]);
          }
        }
        Floats scales = splat(1);
        for (int i = 0; task.p.b.scales.data && i < kLanes; ++i) {
          scales[i] = of_rows[row + i / 2] * task.p.a_scales.at(0, token(task, t + i % 2), block);
        }
        Floats& sums = sums_[t / 2 * kRuns + (first_sum + row) / kRows];
        sums = fma(sums_of_lanes(parts), scales, sums);
      }
    }
  }

  void write(float* sums) const {
    for (int t = 0; t < count_; ++t) {
      for (int sum = 0; sum < kTaskRows; ++sum) {
        sums[(first_ + t) * kTaskRows + sum] =
            sums_[t / 2 * kRuns + sum / kRows][sum % kRows * 2 + t % 2];
      }
    }
  }

 private:
  int64_t token(const ProductTask& task, int t) const {
    return task.first_token + first_ + std::min(t, count_ - 1);
  }

  const int first_, count_;
  const int64_t step_;
  float* const held_;
  Floats* const sums_;
};

}  // namespace kp::cpu::KP_ISA
