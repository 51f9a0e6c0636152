// The pieces that a call is cut into, and the keys that each piece reads.
#pragma once

#include <algorithm>

#include "core/arena.h"
#include "ops/attention/params.h"

namespace kp::cpu::KP_ISA {

// Up to this many rows, reading K and V costs more than the arithmetic.
constexpr int kNarrowRows = 16;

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
    const int64_t length = round_up(ceil_div(end, parts), 64);
    KeySpan piece = *this;
    piece.begin = std::min(index * length, end);
    piece.end = std::min(piece.begin + length, end);
    return piece;
  }

  // Removes and returns the next tile, which is empty once all are taken.
  Tile take(int most) {
    const int64_t stop = gap > 0 && begin < prefix ? std::min(prefix, end) : end;
    const Tile tile{begin < prefix ? begin : begin + gap,
                    static_cast<int>(std::min<int64_t>(stop - begin, most))};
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

// A row's place in q, out, lse or sink. `head` counts from the task's first KV head.
struct Place {
  int64_t batch_index, token, head;
};
inline Place place_of(const AttentionParams& p, const Task& task, int64_t head, int64_t row) {
  const int64_t group = p.group(), query = (task.first_row + row) / group;
  return {task.batch_index, task.sequence.first_query + query,
          (task.first_kv_head + head - query) * group + task.first_row + row};
}
template <typename T>
KP_INLINE T* at(const HeadArray& array, Place place) {
  return array.at<T>(place.batch_index, place.token, place.head);
}

// Where a tile's keys lie in K or V, for the task's first head. Fills every `spacing`-th entry.
inline void locate(const AttentionParams& p, const Task& task, const HeadArray& array, Tile tile,
                   const char** rows, int spacing = 1) {
  if (tile.count == 0) return;
  int64_t page = p.is_paged() ? tile.first / p.block_size : 0;
  int64_t slot = tile.first - page * p.block_size;
  for (int left = tile.count; left > 0; ++page, slot = 0) {
    const int64_t outer =
        p.is_paged() ? p.block_table.at(page, task.batch_index) : task.batch_index;
    const int count = p.is_paged() ? std::min<int64_t>(p.block_size - slot, left) : left;
    const char* first = array.at<const char>(outer, slot, task.first_kv_head);
    for (int64_t i = 0, step = array.token; i < count; ++i) rows[i * spacing] = first + i * step;
    if (left -= count) rows += count * spacing;
  }
}

}  // namespace kp::cpu::KP_ISA
