// Packs a tile of K and V for the matrix core, once for all of a task's panels.
#pragma once

#include "cpu/matrix/transpose.h"
#include "ops/attention/cpu/wide_loops.h"

namespace kp::cpu::KP_ISA {

// The words from one packed row to the next. Rows an odd number of lines apart fall in different
// sets of the cache.
constexpr int64_t odd_lines(int64_t words) { return round_up(words, 32) + 16; }

// Copies `count` runs of `size` elements to rows `step` words apart, as the unit's words. Zeros
// fill each row's last block.
template <typename Unit>
void pack_runs(Float dtype, float* to, int64_t step, const char* const* runs, int count, int size) {
  Wanted wanted{runs + std::min(count, 6), runs + count, size * static_cast<int>(size_of(dtype))};
  for (int i = 0; i < count; ++i, to += step) {
    wanted();
    const AnyRow run{dtype, const_cast<char*>(runs[i])};
    if constexpr (Unit::kPerWord == 2) {
      for_blocks(size, [&](int64_t at, auto span) KP_INLINE_LAMBDA {
        store_vector(to + at / 2, load_pairs(run + at, span));
      });
    } else {
      widen(to, run, size);
    }
  }
}

// From rows of values to [column][pair of keys], with zeros for keys up to a whole block.
inline void pack_columns(Float dtype, float* to, int64_t step, const char* const* rows, int count,
                         int size) {
  for (int first = 0; first < count; first += kBlock) {
    for_blocks(size, [&](int64_t column, auto span) {
      const auto row = [&](int key) KP_INLINE_LAMBDA {
        if (key >= count) return Words{};
        if (key + kBlock < count) prefetch(rows[key + kBlock], column * size_of(dtype));
        return load_pairs(AnyRow{dtype, const_cast<char*>(rows[key])} + column, span);
      };
      Words even[kLanes], odd[kLanes];
      for (int pair = 0; pair < kLanes; ++pair) {
        const Words a = row(first + 2 * pair), b = row(first + 2 * pair + 1);
        even[pair] = (a & 0xffff) | b << 16, odd[pair] = a >> 16 | (b & 0xffff0000);
      }
      transpose(to + column * step + first / 2, 2 * step, even, kLanes);
      transpose(to + (column + 1) * step + first / 2, 2 * step, odd, kLanes);
    });
  }
}

template <typename Unit>
class PackedTile {
 public:
  static constexpr int kKeys = 128 * Unit::kPerWord;

  PackedTile(const AttentionParams& p, Arena& arena)
      : p_(p),
        is_transposed_(p.v_column_stride != size_of(p.kv_type())),
        is_by_column_(is_transposed_ || Unit::kPerWord == 2),
        key_step_(odd_lines(p.head_size / Unit::kPerWord)),
        value_step_(odd_lines(is_by_column_ ? kKeys / Unit::kPerWord : p.value_size)),
        keys_(arena.take((kKeys + Unit::kOuterStep) * key_step_)),
        values_(arena.take((is_by_column_ ? round_up(p.value_size, 32) : kKeys) * value_step_)) {}

  // Finds a tile's rows of K, then its runs of V, which are columns if V is transposed.
  Wanted find(const Task& task, Tile tile) {
    found_ = tile;
    const int keys = tile.count, value_runs = is_transposed_ && keys ? p_.value_size : keys;
    const char** values = runs_ + keys;
    locate(p_, task, p_.k, tile, runs_);
    locate(p_, task, p_.v, {tile.first, is_transposed_ ? std::min(keys, 1) : keys}, values);
    for (int i = 1; is_transposed_ && i < value_runs; ++i) {
      values[i] = values[0] + i * p_.v_column_stride;
    }
    const int longest = std::max(p_.head_size, is_transposed_ ? keys : p_.value_size);
    return {runs_, values + value_runs, longest * static_cast<int>(size_of(p_.kv_type()))};
  }

  // Packs the tile that was last found. A product runs on past the last key and the last column.
  void pack() {
    first_ = found_.first;
    const int keys = found_.count, size = p_.value_size;
    pack_runs<Unit>(p_.kv_type(), keys_, key_step_, runs_, keys, p_.head_size);
    std::fill_n(keys_ + keys * key_step_, Unit::kOuterStep * key_step_, 0.0f);
    if (is_transposed_) {
      pack_runs<Unit>(p_.kv_type(), values_, value_step_, runs_ + keys, size, keys);
      std::fill(values_ + size * value_step_, values_ + round_up(size, 32) * value_step_, 0.0f);
    } else if constexpr (Unit::kPerWord == 2) {
      pack_columns(p_.kv_type(), values_, value_step_, runs_ + keys, keys, size);
    } else {
      pack_runs<Unit>(p_.kv_type(), values_, value_step_, runs_ + keys, keys, size);
    }
  }

  // [key][word] and [column][word], from a key that begins a word.
  Matrix keys_from(int64_t key) const { return matrix(keys_, key_step_, 1).from(key - first_, 0); }
  Matrix values_from(int64_t key) const {
    return (is_by_column_ ? matrix(values_, value_step_, 1) : matrix(values_, 1, value_step_))
        .from(0, (key - first_) / Unit::kPerWord);
  }

 private:
  static Matrix matrix(const float* words, int64_t outer_step, int64_t inner_step) {
    return {reinterpret_cast<const char*>(words), 4 * outer_step, 4 * inner_step};
  }

  const AttentionParams& p_;
  const bool is_transposed_, is_by_column_;
  const int64_t key_step_, value_step_;
  float *const keys_, *const values_;
  Tile found_{};
  int64_t first_ = 0;
  const char* runs_[kKeys + kMaxHeadSize];
};

}  // namespace kp::cpu::KP_ISA
