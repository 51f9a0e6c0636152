// Attention for many rows, bound by arithmetic: prefill, and decode with a large group.
//
// Each tile of K and V is widened to fp32 once, and serves all of the task's panels of rows.
#include "ops/attention/cpu/wide_loops.h"

namespace kp::cpu::KP_ISA {
namespace {

constexpr int kTileKeys = 128;

struct Workspace {
  Workspace(const AttentionParams& p, int64_t rows, Arena& arena)
      : key_step(odd_lines(p.head_size)),
        value_step(odd_lines(p.value_size)),
        q_columns(round_up(p.head_size, kLanes)),
        sum_columns(round_up(p.value_size, kLanes)),
        panels(arena.take<Panel>(ceil_div(rows, kPanelRows))),
        q(arena.take<Floats>(ceil_div(rows, kLanes) * q_columns)),
        sums(arena.take<Floats>(ceil_div(rows, kLanes) * sum_columns)),
        scores(arena.take<Floats>(kTileKeys * kPanelVectors)),
        keys(arena.take((kTileKeys + 8) * key_step)),
        values(arena.take(kTileKeys * value_step)) {}

  // Rows an odd number of cache lines apart fall in different sets.
  static int64_t odd_lines(int size) { return round_up(size, 32) + 16; }

  const int64_t key_step, value_step, q_columns, sum_columns;
  Panel* const panels;
  Floats *const q, *const sums, *const scores;
  float *const keys, *const values;
};

// Widens `count` runs of `size` elements, to rows `step` apart.
void widen_runs(Float dtype, float* to, int64_t step, const char* const* runs, int count,
                int size) {
  with_type(dtype, [&](auto type) {
    using T = decltype(type);
    Wanted wanted{runs + std::min(count, 6), runs + count, size * static_cast<int>(sizeof(T))};
    for (int i = 0; i < count; ++i) {
      wanted.prefetch_one();
      widen(to + i * step, reinterpret_cast<const T*>(runs[i]), size);
    }
  });
}

// Where a tile lies: its rows of K, then the runs of V, which are columns if V is transposed.
class Source {
 public:
  Source(const AttentionParams& p, const Task& task)
      : p_(p), task_(task), is_transposed_(p.v_column_stride != size_of(p.dtype)) {}

  Wanted find(Tile tile) {
    keys_ = tile.count;
    value_runs_ = is_transposed_ && keys_ ? p_.value_size : keys_;
    const char** values = runs_ + keys_;
    locate(p_, task_, p_.k, tile, runs_);
    locate(p_, task_, p_.v, {tile.first, is_transposed_ ? std::min(keys_, 1) : keys_}, values);
    for (int i = 1; is_transposed_ && i < value_runs_; ++i) {
      values[i] = values[0] + i * p_.v_column_stride;
    }
    const int longest = std::max(p_.head_size, is_transposed_ ? keys_ : p_.value_size);
    return {runs_, values + value_runs_, longest * static_cast<int>(size_of(p_.dtype))};
  }

  // Fills the workspace with the tile that was last found, and says how V lies there.
  Scalars load(const Workspace& w) const {
    widen_runs(p_.dtype, w.keys, w.key_step, runs_, keys_, p_.head_size);
    std::fill_n(w.keys + keys_ * w.key_step, 8 * w.key_step, 0.0f);  // a product runs on this far
    const int64_t step = is_transposed_ ? kTileKeys : w.value_step;
    widen_runs(p_.dtype, w.values, step, runs_ + keys_, value_runs_,
               is_transposed_ ? keys_ : p_.value_size);
    return is_transposed_ ? Scalars{w.values, step, 1} : Scalars{w.values, 1, step};
  }

 private:
  const AttentionParams& p_;
  const Task& task_;
  const bool is_transposed_;
  int keys_ = 0, value_runs_ = 0;
  const char* runs_[kTileKeys + kMaxHeadSize];
};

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
  panel.q = w.q + index * kPanelVectors * w.q_columns;
  panel.sums = w.sums + index * kPanelVectors * w.sum_columns;
  std::fill_n(panel.top, kPanelVectors, splat(kMinusInfinity));
  std::fill_n(panel.total, kPanelVectors, Floats{});
  std::fill_n(panel.sums, panel.vectors * w.sum_columns, Floats{});

  const char* rows[kPanelRows];
  for (int i = 0; i < panel.rows; ++i) {
    const Place place = place_of(p, task, 0, index * kPanelRows + i);
    panel.visible[i] = p.visible(task.sequence, place.token - task.sequence.first_query);
    rows[i] = at<const char>(p.q, place);
  }
  const int lanes = panel.vectors * kLanes;
  std::fill(rows + panel.rows, rows + lanes, rows[panel.rows - 1]);
  widen_runs(p.dtype, w.keys, w.key_step, rows, lanes, p.head_size);
  const float fold = scale_factors(p).fold;
  for (int n = 0; n < panel.vectors; ++n) {
    for (int column = 0; column < p.head_size; column += kLanes) {
      transpose(reinterpret_cast<float*>(panel.q + column * panel.vectors + n), lanes,
                w.keys + n * kLanes * w.key_step + column, w.key_step, fold);
    }
  }
}

void finish_panel(const AttentionParams& p, const Task& task, const Workspace& w, int index,
                  const Results& results) {
  const Panel& panel = w.panels[index];
  for (int n = 0; n < panel.vectors; ++n) {
    for (int column = 0; column < p.value_size; column += kLanes) {
      transpose(w.values + column, w.value_step,
                reinterpret_cast<float*>(panel.sums + column * panel.vectors + n),
                panel.vectors * kLanes, 1);
    }
    for (int lane = 0; lane < std::min(kLanes, panel.rows - n * kLanes); ++lane) {
      const RowState state{panel.top[n][lane], panel.total[n][lane],
                           w.values + lane * w.value_step};
      results.take(task, 0, index * kPanelRows + n * kLanes + lane, state);
    }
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
  Source source(p, task);
  Tile tile = span.take(kTileKeys);
  source.find(tile);
  for (Tile next; tile.count > 0; tile = next) {
    const Scalars all_values = source.load(w);
    next = span.take(kTileKeys);
    Wanted wanted = source.find(next);
    for (Panel* panel = w.panels; panel < w.panels + panels; ++panel) {
      const Tile part = trimmed(tile, *panel);
      if (part.count == 0) continue;
      const int64_t skipped = part.first - tile.first;
      const Scalars keys{w.keys + skipped * w.key_step, w.key_step, 1};
      Scalars values = all_values;
      values.data += skipped * values.inner_step;
      constexpr decltype(&absorb<1>) kByWidth[] = {absorb<1>, absorb<2>, absorb<3>};
      kByWidth[panel->vectors - 1](p, *panel, part, keys, values, w.scores, wanted);
    }
  }
  for (int index = 0; index < panels; ++index) finish_panel(p, task, w, index, results);
}

}  // namespace kp::cpu::KP_ISA
