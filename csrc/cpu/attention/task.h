// The pieces that a call is cut into, and the keys that each piece reads.
#pragma once

#include <algorithm>

#include "core/attention.h"

namespace kp::cpu::KP_ISA {

constexpr int kTileKeys = 64;

// Up to this many rows, reading K and V costs more than the arithmetic.
constexpr int kNarrowRows = 16;
constexpr int kWideRows = 192;

KP_INLINE int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
KP_INLINE int64_t round_up(int64_t a, int64_t step) { return ceil_div(a, step) * step; }

// Consecutive keys.
struct Tile {
  int64_t first;
  int count;
};

// The keys that any of a run of queries sees, numbered without the gap after the prefix.
struct KeySpan {
  int64_t prefix, gap, begin, end;

  KeySpan() = default;
  KeySpan(const Visible& first, const Visible& last)
      : prefix(first.prefix),
        gap(std::max<int64_t>(first.begin - prefix, 0)),
        begin(0),
        end(std::max(last.end - gap, prefix)) {}

  int64_t count() const { return end - begin; }

  KeySpan part(int64_t index, int64_t parts) const {
    const int64_t length = round_up(ceil_div(end, parts), kTileKeys);
    KeySpan piece = *this;
    piece.begin = std::min(index * length, end);
    piece.end = std::min(piece.begin + length, end);
    return piece;
  }

  // Removes and returns the next tile, which is empty once all are taken.
  Tile take() {
    const int64_t stop = gap > 0 && begin < prefix ? std::min(prefix, end) : end;
    const Tile tile{begin < prefix ? begin : begin + gap,
                    static_cast<int>(std::min<int64_t>(stop - begin, kTileKeys))};
    begin += tile.count;
    return tile;
  }
};

// A row is one query and one head of a KV head's group. The heads of a query are consecutive rows.
struct Task {
  int64_t batch_index;
  Sequence sequence;
  int64_t first_kv_head, kv_heads;
  int64_t first_row, rows;
  KeySpan keys;
  int64_t split, splits;
};

// Where a tile's keys lie in K or V, for one head.
inline void locate(const AttentionParams& p, const HeadArray& array, int64_t batch_index,
                   int64_t head, Tile tile, const char** rows) {
  if (tile.count == 0) return;
  int64_t page = p.is_paged() ? tile.first / p.block_size : 0;
  int64_t slot = tile.first - page * p.block_size;
  for (int done = 0; done < tile.count; ++page, slot = 0) {
    const int64_t outer = p.is_paged() ? p.block_table.at(page, batch_index) : batch_index;
    const int64_t stop = p.is_paged() ? done + p.block_size - slot : tile.count;
    const char* row = array.at<const char>(outer, slot, head);
    for (int i = 0; done < stop && done < tile.count; ++i) rows[done++] = row + i * array.token;
  }
}

// Hands out aligned pieces of a thread's memory. With no memory, it only measures.
class Arena {
 public:
  explicit Arena(char* memory = nullptr) : memory_(memory) {}

  template <typename T = float>
  T* take(int64_t count) {
    T* piece = memory_ ? reinterpret_cast<T*>(memory_ + used_) : nullptr;
    used_ += round_up(count * sizeof(T), 64);
    return piece;
  }
  int64_t used() const { return used_; }

 private:
  char* memory_;
  int64_t used_ = 0;
};

}  // namespace kp::cpu::KP_ISA
