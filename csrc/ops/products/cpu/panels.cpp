// For many tokens, on the matrix core. The tokens are packed once, as far along k as L2 holds. A
// block of weights serves every panel of tokens, from L1: where it lies, or once it is unpacked.
#include "ops/products/cpu/leftovers.h"

namespace kp::cpu::KP_ISA {
namespace {

constexpr int kBlockRows = 32, kBlockWords = 128, kWordStep = kBlockWords + 16;
constexpr int kPackedWords = 1 << 16, kMostWords = 1 << 12;  // of all a task's tokens, and of one

template <typename Unit>
class Panels {
 public:
  Panels(int tokens, Arena& arena)
      : vectors_(ceil_div(tokens - Leftovers<Unit>::among(tokens), kLanes)),
        width_(
            ceil_div(std::max(vectors_, 1), ceil_div(std::max(vectors_, 1), Unit::kMostVectors))),
        reach_(std::min<int>(kPackedWords / round_up(tokens, kLanes), kMostWords) / kBlockWords *
               kDepth),
        packed_(arena.take<Floats>(kPackedWords / kLanes)),
        sums_(arena.take<Floats>(kTaskRows * ceil_div(tokens, kLanes))),
        block_(arena.take(kBlockRows * kWordStep)),
        leftovers_(tokens, kMostWords, arena) {}

  void multiply(const ProductTask& task, float* sums) {
    const int64_t k = task.p.k;
    std::fill_n(sums_, kTaskRows * vectors_, Floats{});
    leftovers_.clear();
    for (int64_t first = 0; first < k; first += reach_) {
      const int64_t end = std::min(first + reach_, k);
      pack_tokens(task, first, end);
      leftovers_.hold(task, first, end);
      for (int sum = 0, next; sum < kTaskRows; sum = next) {
        next = task.next_run(sum, kBlockRows);
        for (int i = 0; i < kBlockRows; ++i) {
          rows_[i] = task.weight_row(sum + i);
          next_rows_[i] = task.weight_row(next % kTaskRows + i);
        }
        for (int64_t at = first; at < end; at += kDepth) {
          const bool is_last = at + kDepth >= end;
          unpack(task, at, is_last ? next_rows_ : rows_,
                 !is_last           ? at + kDepth
                 : next < kTaskRows ? first
                                    : end);
          add_block(task, sum, at, at - first);
        }
      }
    }
    for (int sum = 0; sum < kTaskRows; sum = task.next_run(sum, kLanes)) {
      for (int n = 0; n < vectors_; ++n) {
        transpose(sums + n * kLanes * kTaskRows + sum, kTaskRows, sums_ + sum * vectors_ + n,
                  vectors_ * kLanes);
      }
    }
    leftovers_.write(sums);
  }

 private:
  static constexpr int kPerWord = Unit::kPerWord, kDepth = kBlockWords * kPerWord;

  int vectors_of(int first) const { return std::min(width_, vectors_ - first); }
  Floats* panel(int first) const { return packed_ + first * reach_ / kPerWord; }

  void pack_tokens(const ProductTask& task, int64_t first, int64_t end) {
    for (int n = 0; n < vectors_; ++n) {
      const int own = n % width_, vectors = vectors_of(n - own);
      for (int64_t at = first; at < end; at += kDepth) {
        const int count = std::min<int64_t>(kDepth, end - at);
        for (int lane = 0; lane < kLanes; ++lane) {
          const int64_t token = task.first_token + std::min(n * kLanes + lane, task.tokens - 1);
          unpack_token<kPerWord>(block_ + lane * kWordStep, task.p.input(token) + at, count,
                                 task.p.b);
        }
        Floats* to = panel(n - own) + (at - first) / kPerWord * vectors + own;
        for (int word = 0; word < round_up(count, kBlock) / kPerWord; word += kLanes) {
          transpose(to + word * vectors, vectors * kLanes, block_ + word, kWordStep);
        }
      }
    }
  }

  // Meanwhile the next block comes from memory.
  void unpack(const ProductTask& task, int64_t at, const int64_t* later_rows, int64_t later) {
    const Weights& w = task.p.b;
    const int count = std::min<int64_t>(kDepth, task.p.k - at);
    with_format<kPerWord>(w, [&](auto format) {
      using Row = decltype(format);
      const int64_t step = task.p.gating ? task.p.gating.step : 1;
      // Tiles read 16 rows at once, which would often share too few ways of L1.
      const bool is_in_place = Row::bytes(2 * kPerWord) == 8 && !Unit::kRunsApart &&
                               count % kBlock == 0 &&
                               rows_[kBlockRows - 1] == rows_[0] + (kBlockRows - 1) * step;
      weights_ = is_in_place ? Matrix{w.at(task.group, rows_[0]) + Row::bytes(at), step * w.row}
                             : Matrix{reinterpret_cast<const char*>(block_), 4 * kWordStep};
      for (int i = 0; i < kBlockRows; ++i) {
        const Row row = Row::of(w, task.group, rows_[i]);
        float* const to = block_ + i * kWordStep;
        for_blocks(is_in_place ? 0 : count, [&](int64_t j, auto span) KP_INLINE_LAMBDA {
          store_vector(to + j / kPerWord, row.template at<kPerWord>(at + j, span));
        });
        wanted_[i] = w.at(task.group, later_rows[i]) + Row::bytes(later);
      }
      wanted_bytes_ = Row::bytes(kDepth);
    });
  }

  void add_block(const ProductTask& task, int sum, int64_t at, int64_t packed_at) {
    const GroupGemmParams& p = task.p;
    const int count = round_up(std::min<int64_t>(kDepth, p.k - at), kBlock);
    const int step = p.b.scales.data ? kScaledBlock : kDepth;
    const int turns = std::max<int>(ceil_div(vectors_, width_), 1) * ceil_div(count, step) * 4;
    int fetched = 0;
    const auto fetch = [&, each = static_cast<int>(ceil_div(kBlockRows, turns))] {
      for (const int stop = std::min(fetched + each, kBlockRows); fetched < stop; ++fetched) {
        for (int line = 0; line < wanted_bytes_; line += 64) prefetch<kL2>(wanted_[fetched], line);
      }
    };
    for (int part = 0; part < count; part += step) {
      const int64_t block = (at + part) / kScaledBlock;
      for (int i = 0; i < kBlockRows; ++i) of_rows_[i] = p.b.scales.at(task.group, rows_[i], block);
      const int words = std::min(step, count - part) / kPerWord;
      const Matrix weights = weights_.from(0, part / kPerWord);
      for (int first = 0; first < vectors_; first += width_) {
        with_vectors<Unit>(vectors_of(first), [&](auto vectors) {
          Add<vectors> add{sums_ + sum * vectors_ + first, vectors_, of_rows_, {}};
          for (int n = 0; n < vectors; ++n) add.of_tokens[n] = token_scales(task, first + n, block);
          Unit::template multiply<vectors>(weights,
                                           panel(first) + (packed_at + part) / kPerWord * vectors,
                                           kBlockRows, words, add, fetch);
        });
      }
      if constexpr (!Unit::kRunsApart) {
        leftovers_.add(task, weights, of_rows_, sum, kBlockRows, (packed_at + part) / kPerWord,
                       words, block, fetch);
      }
    }
  }

  static Floats token_scales(const ProductTask& task, int vector, int64_t block) {
    Floats scales = splat(1);
    for (int lane = 0; task.p.a_scales.data && lane < kLanes; ++lane) {
      const int64_t token = task.first_token + std::min(vector * kLanes + lane, task.tokens - 1);
      scales[lane] = task.p.a_scales.at(0, token, block);
    }
    return scales;
  }

  template <int kVectors>
  struct Add {
    Floats* to;
    int64_t step;
    const float* of_rows;
    Floats of_tokens[kVectors];
    KP_INLINE void operator()(int i, int n, Floats sums) const {
      to[i * step + n] = fma(sums, of_tokens[n] * of_rows[i], to[i * step + n]);
    }
  };

  const int vectors_;
  const int width_;      // of a panel. They are even, as a narrow one keeps too few sums in flight
  const int64_t reach_;  // the elements of each token that are packed at once
  Floats *const packed_, *const sums_;
  float* const block_;
  Leftovers<Unit> leftovers_;
  int64_t rows_[kBlockRows], next_rows_[kBlockRows];
  float of_rows_[kBlockRows];
  const char* wanted_[kBlockRows];
  int wanted_bytes_ = 0;
  Matrix weights_;
};

}  // namespace

int64_t panels_bytes(const GroupGemmParams& p) {
  Arena arena;
  Panels<Singles>(std::min<int64_t>(p.m, kTaskTokens), arena);
  return arena.used();
}

void multiply_in_panels(const ProductTask& task, float* sums, Arena arena) {
  if (task.p.math() != Float::bf16) return Panels<Singles>(task.tokens, arena).multiply(task, sums);
  [[maybe_unused]] const Bf16Unit::Lease lease;
  Panels<Bf16Unit>(task.tokens, arena).multiply(task, sums);
}

}  // namespace kp::cpu::KP_ISA
