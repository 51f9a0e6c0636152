// Attention for many rows, bound by arithmetic: prefill, and decode with a large group.
//
// Rows lie along the lanes. Both products are then the same loop over broadcast elements of K or V,
// neither needs a transpose, and the softmax never crosses lanes.
#include "cpu/attention/softmax.h"
#include "cpu/simd/output.h"

namespace kp::cpu::KP_ISA {
namespace {

// A panel's 4 × 3 accumulators, 3 operands and one broadcast fill the 16 registers of AVX2.
constexpr int kPanelVectors = 3;
constexpr int kPanelRows = kPanelVectors * kLanes;
constexpr int kPrefetchedKeys = 6;

// A matrix of floats whose elements are broadcast. Steps are in elements.
struct Scalars {
  const float* data;
  int64_t outer_step, inner_step;
};

// c[i] = c[i] · factor + Σ_j a[i][j] · b[j], where c[i] and b[j] are kVectors vectors of rows.
// Without `factors`, c is only written. It takes `outer` up to a multiple of 8.
template <int kVectors>
void multiply(Floats* c, Scalars a, const Floats* b, int outer, int inner, const Floats* factors) {
  constexpr int kOuter = kVectors == 1 || kLanes == 16 ? 8 : 4;
  for (int first = 0; first < outer; first += kOuter, c += kOuter * kVectors) {
    Floats sums[kOuter][kVectors] = {};
    const float* scalars = a.data + first * a.outer_step;
#pragma GCC unroll 2
    for (int j = 0; j < inner; ++j, scalars += a.inner_step) {
      for (int i = 0; i < kOuter; ++i) {
        const Floats scalar = splat(scalars[i * a.outer_step]);
        for (int n = 0; n < kVectors; ++n)
          sums[i][n] = fma(scalar, b[j * kVectors + n], sums[i][n]);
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

// Up to kPanelRows rows. `q` and `sums` are [column][vector].
struct Panel {
  Floats top[kPanelVectors], total[kPanelVectors];
  Floats *q, *sums;
  int rows, vectors;
  Visible visible[kPanelRows];

  float& element(Floats* matrix, int column, int row) const {
    return reinterpret_cast<float*>(matrix)[column * vectors * kLanes + row];
  }
};

struct Workspace {
  Workspace(const AttentionParams& p, int64_t rows, Arena& arena)
      : key_step(odd_lines(p.head_size)),
        value_step(odd_lines(p.value_size)),
        panels(arena.take<Panel>(ceil_div(rows, kPanelRows))),
        q(arena.take<Floats>(ceil_div(rows, kLanes) * p.head_size)),
        sums(arena.take<Floats>(ceil_div(rows, kLanes) * p.value_size)),
        scores(arena.take<Floats>(kTileKeys * kPanelVectors)),
        keys(arena.take((kTileKeys + 8) * key_step)),
        values(arena.take(kTileKeys * value_step)) {}

  // Rows an odd number of cache lines apart fall in different sets.
  static int64_t odd_lines(int size) { return round_up(size, 32) + 16; }

  const int64_t key_step, value_step;
  Panel* const panels;
  Floats *const q, *const sums, *const scores;
  float *const keys, *const values;
};

// Widens `count` runs of `size` elements. `runs` goes on with those that are wanted next.
void widen_runs(Float dtype, float* to, int64_t step, const char* const* runs, int count,
                int size) {
  with_type(dtype, [&](auto type) {
    using T = decltype(type);
    for (int i = 0; i < count; ++i) {
      for (int line = 0; line < size * static_cast<int>(sizeof(T)); line += 64) {
        prefetch(runs[i + kPrefetchedKeys], line);
      }
      widen(to + i * step, reinterpret_cast<const T*>(runs[i]), size);
    }
  });
}

// Fills the workspace with the tile's K and V, and says how V lies there.
Scalars load_tile(const AttentionParams& p, const Task& task, Tile tile, const Workspace& w) {
  const char* runs[kTileKeys + kMaxHeadSize + kPrefetchedKeys];
  const char** values = runs + tile.count;
  const bool is_transposed = p.v_column_stride != size_of(p.dtype);
  const int value_runs = is_transposed ? p.value_size : tile.count;
  locate(p, p.k, task.batch_index, task.first_kv_head, tile, runs);
  locate(p, p.v, task.batch_index, task.first_kv_head, {tile.first, is_transposed ? 1 : tile.count},
         values);
  for (int i = 1; is_transposed && i < value_runs; ++i)
    values[i] = values[0] + i * p.v_column_stride;
  std::fill_n(values + value_runs, kPrefetchedKeys, values[0]);

  widen_runs(p.dtype, w.keys, w.key_step, runs, tile.count, p.head_size);
  std::fill_n(w.keys + tile.count * w.key_step, 8 * w.key_step, 0.0f);
  if (is_transposed) {
    widen_runs(p.dtype, w.values, kTileKeys, values, value_runs, tile.count);
    return {w.values, kTileKeys, 1};
  }
  widen_runs(p.dtype, w.values, w.value_step, values, value_runs, p.value_size);
  return {w.values, 1, w.value_step};
}

void mask_scores(const Panel& panel, Tile tile, Floats* scores) {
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

template <int kVectors>
void absorb(const AttentionParams& p, Panel& panel, Tile tile, Scalars keys, Scalars values,
            Floats* scores) {
  multiply<kVectors>(scores, keys, panel.q, tile.count, p.head_size, nullptr);
  if (!sees_all(panel.visible[0], panel.visible[panel.rows - 1], tile)) {
    mask_scores(panel, tile, scores);
  }

  Floats top[kVectors], shift[kVectors], total[kVectors] = {}, factors[kVectors];
  std::copy_n(panel.top, kVectors, top);
  for (int key = 0; key < tile.count; ++key) {
    for (int n = 0; n < kVectors; ++n) top[n] = max(scores[key * kVectors + n], top[n]);
  }
  for (int n = 0; n < kVectors; ++n) shift[n] = shift_for(top[n]);
  for (int key = 0; key < tile.count; ++key) {
    for (int n = 0; n < kVectors; ++n) {
      Floats& score = scores[key * kVectors + n];
      total[n] += score = exp2_bounded(score - shift[n]);
    }
  }
  for (int n = 0; n < kVectors; ++n) {
    factors[n] = exp2_bounded(panel.top[n] - shift[n]);
    panel.total[n] = fma(panel.total[n], factors[n], total[n]);
    panel.top[n] = top[n];
  }
  multiply<kVectors>(panel.sums, values, scores, p.value_size, tile.count, factors);
}

// The part of a tile from the first key that the panel sees to the last.
Tile trimmed(Tile tile, const Panel& panel) {
  const Visible &first = panel.visible[0], &last = panel.visible[panel.rows - 1];
  const int64_t begin = tile.first < first.prefix ? tile.first : std::max(tile.first, first.begin);
  const int64_t end = std::min(tile.first + tile.count, std::max(last.end, last.prefix));
  return {begin, static_cast<int>(std::max<int64_t>(end - begin, 0))};
}

void start_panel(const AttentionParams& p, const Task& task, const Workspace& w, int index) {
  Panel& panel = w.panels[index];
  panel.rows = std::min<int>(task.rows - index * kPanelRows, kPanelRows);
  panel.vectors = ceil_div(panel.rows, kLanes);
  panel.q = w.q + index * kPanelVectors * p.head_size;
  panel.sums = w.sums + index * kPanelVectors * p.value_size;
  std::fill_n(panel.top, kPanelVectors, splat(kMinusInfinity));
  std::fill_n(panel.total, kPanelVectors, Floats{});
  std::fill_n(panel.sums, panel.vectors * p.value_size, Floats{});
  std::fill_n(panel.q, panel.vectors * p.head_size, Floats{});

  const char* rows[kPanelRows + kPrefetchedKeys] = {};
  for (int i = 0; i < panel.rows; ++i) {
    const int64_t row = task.first_row + index * kPanelRows + i, query = row / p.group();
    const int64_t head = task.first_kv_head * p.group() + row % p.group();
    panel.visible[i] = p.visible(task.sequence, query);
    rows[i] = p.q.at<const char>(task.batch_index, task.sequence.first_query + query, head);
  }
  widen_runs(p.dtype, w.keys, w.key_step, rows, panel.rows, p.head_size);
  const float scale = p.scale * kLog2E;
  for (int column = 0; column < p.head_size; ++column) {
    for (int i = 0; i < panel.rows; ++i) {
      panel.element(panel.q, column, i) = w.keys[i * w.key_step + column] * scale;
    }
  }
}

void finish_panel(const AttentionParams& p, const Task& task, const Workspace& w, int index,
                  const Results& results) {
  const Panel& panel = w.panels[index];
  std::fill_n(w.values, w.value_step, 0.0f);
  for (int i = 0; i < panel.rows; ++i) {
    for (int column = 0; column < p.value_size; ++column) {
      w.values[column] = panel.element(panel.sums, column, i);
    }
    const int n = i / kLanes, lane = i % kLanes;
    results.take(task, task.first_kv_head, task.first_row + index * kPanelRows + i,
                 {panel.top[n][lane], panel.total[n][lane], w.values});
  }
}

}  // namespace

int64_t wide_bytes(const AttentionParams& p, int64_t rows) {
  Arena arena;
  Workspace(p, rows, arena);
  return arena.used();
}

void attend_wide(const AttentionParams& p, const Task& task, const Results& results, Arena arena) {
  const Workspace w(p, task.rows, arena);
  const int panels = ceil_div(task.rows, kPanelRows);
  for (int index = 0; index < panels; ++index) start_panel(p, task, w, index);

  KeySpan span = task.keys;
  for (Tile tile = span.take(); tile.count > 0; tile = span.take()) {
    const Scalars all_values = load_tile(p, task, tile, w);
    for (Panel* panel = w.panels; panel < w.panels + panels; ++panel) {
      const Tile part = trimmed(tile, *panel);
      if (part.count == 0) continue;
      const int64_t skipped = part.first - tile.first;
      const Scalars keys{w.keys + skipped * w.key_step, w.key_step, 1};
      Scalars values = all_values;
      values.data += skipped * values.inner_step;
      constexpr decltype(&absorb<1>) kByWidth[] = {absorb<1>, absorb<2>, absorb<3>};
      kByWidth[panel->vectors - 1](p, *panel, part, keys, values, w.scores);
    }
  }
  for (int index = 0; index < panels; ++index) finish_panel(p, task, w, index, results);
}

}  // namespace kp::cpu::KP_ISA
