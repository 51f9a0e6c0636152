// What one block does: its rows, its keys, and where its results go.
#pragma once

#include "ops/attention/gpu/columns.h"
#include "ops/attention/gpu/plan.h"

namespace kp::gpu {

struct Row {
  int64_t batch, token, head;

  template <typename T>
  KP_DEVICE T* in(const HeadArray& array) const {
    return array.at<T>(batch, token, head);
  }

  // Its first split's place among the partial results.
  KP_DEVICE int64_t partial(const Plan& p) const {
    return (((p.is_paged() ? 0 : batch) * p.q_tokens + token) * p.q_heads + head) * p.splits;
  }

  // Adds the sink, writes lse if asked to, and returns what turns the sums into the output.
  KP_DEVICE float finish(const Plan& p, Softmax state, bool writes_lse) const {
    float factor = 1, top = state.base(), unit = p.factors.unit;
    const float sink = p.sink.data ? *in<float>(p.sink) : -kInfinity;
    if (sink != -kInfinity) {
      // The greatest logit may lie beyond fp32, and then the sink's lead is infinite.
      const float lead = fmaf(-state.max, unit, sink), lesser = fast_exp2(-fabsf(lead) * kLog2E);
      if (lead > 0) factor = lesser, top = sink, unit = 1;
      state.sum = fmaf(state.sum, factor, lead > 0 ? 1 + (sink - top) : lesser);  // NaN for +inf
    }
    if (writes_lse && p.lse.data) *in<float>(p.lse) = fmaf(top, unit, log2f(state.sum) / kLog2E);
    return state.sum == 0 ? 0 : factor / state.sum * p.value_scale;
  }
};

// The rows of a tile that see a key are always neighbours.
struct alignas(4) RowRange {
  uint16_t first, count;

  KP_DEVICE bool has(int row) const { return static_cast<unsigned>(row - first) < count; }
};

// Null, and seen by none, if it does not exist.
struct Key {
  const char *k, *v;
  RowRange seen_by;
};

// Where a key is kept, and which of its sequence it is.
struct Place {
  int64_t outer = -1, token = 0, index = 0;

  KP_DEVICE bool exists() const { return outer >= 0; }
};

struct Work {
  Sequence sequence;
  int64_t batch, kv_head, group, first_row;
  int rows, split;  // a tile may have no rows

  // The keys that any row sees are numbered without the gap between prefix and window. So no
  // other key is read, and none takes up room in a tile. This split has those from `begin`.
  int64_t prefix, gap, begin, end;

  KP_DEVICE void find_rows(const Plan& p, int64_t item) {
    // Under a causal mask later rows have more to do, so they start first.
    int64_t tile = p.tiles - 1 - item % p.tiles;
    item /= p.tiles;
    kv_head = item % p.kv_heads;
    batch = item / p.kv_heads;
    group = p.group();
    if (p.q_starts.data) {
      batch = sequence_of_tile(p, tile);
      tile -= first_tile(p, batch);
    }
    sequence = p.sequence(batch);
    first_row = tile * p.tile_rows;
    rows = tile < 0 ? 0 : Plan::clamp(sequence.queries * group - first_row, 0, p.tile_rows);
  }

  // For this block of a grid of p.items() · p.splits. Splits begin at multiples of kTileKeys.
  // The gap is cut to a multiple of kRun, which leaves a few keys that no row sees.
  template <int kTileKeys, int kRun = 1>
  KP_DEVICE void find(const Plan& p) {
    const int64_t block = p.first_item + blockIdx.x;
    find_rows(p, p.splits > 1 ? static_cast<unsigned>(block) % p.items() : block);
    split = p.splits > 1 ? static_cast<unsigned>(block) / p.items() : 0;
    if (rows == 0) return;

    const Visible first = p.visible(sequence, first_row / group);
    const Visible last = p.visible(sequence, (first_row + rows - 1) / group);
    prefix = first.prefix;
    gap = most<int64_t>(first.begin - prefix, 0) / kRun * kRun;
    const int64_t keys = most(last.end - gap, prefix), tiles = divide_up(keys, kTileKeys);
    begin = tiles * split / p.splits * kTileKeys;
    end = least(tiles * (split + 1) / p.splits * kTileKeys, keys);
  }

  KP_DEVICE Row row(int index) const {
    const int64_t number = first_row + index;
    return {batch, sequence.first_query + number / group, kv_head * group + number % group};
  }

  KP_DEVICE Place place(const Plan& p, int64_t number) const {
    if (number >= end) return {};
    const int64_t index = number < prefix ? number : number + gap;
    if (!p.is_paged()) return {batch, index, index};
    const int64_t block = p.block_table.at(index / p.block_size, batch);
    return {block < p.blocks ? block : -1, index % p.block_size, index};
  }

  KP_DEVICE Key key(const Plan& p, Place at) const {
    if (!at.exists()) return {};
    return {p.k.at<char>(at.outer, at.token, kv_head), p.v.at<char>(at.outer, at.token, kv_head),
            rows_that_see(p, at.index)};
  }
  KP_DEVICE Key key(const Plan& p, int64_t number) const { return key(p, place(p, number)); }

 private:
  // Sequence b's tiles start at this place. It leaves each enough room, and needs no running sum.
  KP_DEVICE int64_t first_tile(const Plan& p, int64_t b) const {
    return Plan::clamp(p.q_starts.at(b), 0, p.q_tokens) * group / p.tile_rows + b;
  }

  KP_DEVICE int64_t sequence_of_tile(const Plan& p, int64_t tile) const {
    int64_t low = 0, high = p.batch - 1;
    while (low < high) {
      const int64_t middle = (low + high + 1) / 2;
      if (first_tile(p, middle) <= tile) {
        low = middle;
      } else {
        high = middle - 1;
      }
    }
    return low;
  }

  // AttentionParams::visible, solved for the query.
  KP_DEVICE RowRange rows_that_see(const Plan& p, int64_t key) const {
    const auto row_of = [&](int64_t query) {
      return static_cast<int>(Plan::clamp(query * group - first_row, 0, rows));
    };
    int first = 0, end_row = rows;
    if (key >= prefix) {
      const int64_t shift = p.mask == Mask::causal_top_left ? 0 : sequence.keys - sequence.queries;
      const int64_t window = least(p.window, sequence.keys + sequence.queries);
      if (p.mask != Mask::none) first = row_of(key - shift);
      if (window > 0) end_row = row_of(key - shift + window);
    }
    return {static_cast<uint16_t>(first), static_cast<uint16_t>(end_row - first)};
  }
};

// Writes a thread's sums for one row: as output, or as a split's part. They come in runs of kRun
// neighbours, and sum j is of column column_of(j). One of the row's threads is its leader.
template <typename T, int kRun, int kCount, typename ColumnOf>
KP_DEVICE void write_row(const Plan& p, const Work& work, int index, Softmax state, bool is_leader,
                         const float (&sums)[kCount], const ColumnOf& column_of) {
  const Row row = work.row(index);
  const auto write = [&](auto* to, float factor, bool aligned) __attribute__((always_inline)) {
#pragma unroll
    for (int j = 0; j < kCount; j += kRun) {
      store_scaled<kRun>(to + column_of(j), sums + j, factor, aligned);
    }
  };
  if (p.splits > 1) {
    const int64_t partial = row.partial(p) + work.split;
    if (is_leader) p.partial_states[partial] = state;
    return write(p.partial_values + partial * p.value_size, 1, true);
  }
  const float factor = row.finish(p, state, is_leader);
  p.out_aligned ? write(row.in<T>(p.out), factor, true) : write(row.in<T>(p.out), factor, false);
}

}  // namespace kp::gpu
