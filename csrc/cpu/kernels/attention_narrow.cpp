// Attention for a few rows, bound by memory: decode and speculative decode.
//
// A tile's keys are cut into kStep runs, and each step takes the next key of every run, for one
// head after another. Whether or not heads are interleaved, memory is then read as kStep long
// streams, which hardware prefetchers serve faster than one.
#include "cpu/attention/narrow_loops.h"

namespace kp::cpu::KP_ISA {
namespace {

constexpr int kTileKeys = 512;
constexpr int kStepsAhead = 8;

// Up to four rows of one KV head. Lane i belongs to row i % width.
struct Band {
  Floats top, total;
  float *q, *sums, *scores;
};

struct Workspace {
  Workspace(const AttentionParams& p, int64_t kv_heads, int64_t rows, Arena& arena)
      : width(rows <= 2 ? rows : 4),
        bands_per_head(ceil_div(rows, width)),
        q_floats(width * round_up(p.head_size, kBlock)),
        sum_floats(width * round_up(p.value_size, kBlock)),
        score_floats(width * round_up(std::min<int64_t>(p.max_keys, kTileKeys), kPaddedKeys) + 16),
        bands(arena.take<Band>(kv_heads * bands_per_head)),
        q(arena.take(kv_heads * bands_per_head * q_floats)),
        sums(arena.take(kv_heads * bands_per_head * sum_floats)),
        scores(arena.take(kv_heads * bands_per_head * score_floats)) {}

  Band& band(int head, int row) const { return bands[head * bands_per_head + row / width]; }

  const int width, bands_per_head, q_floats, sum_floats;
  const int score_floats;  // with a spare line, so that the bands fall in different cache sets
  Band* const bands;
  float *const q, *const sums, *const scores;
};

// One tile of a task. `rows` lists its rows of K, its rows of V, then the next tile's of K.
struct Walk {
  const AttentionParams& p;
  const Workspace& w;
  const char* const* rows;
  int heads, keys, padded, coming;

  // Calls work(band, key, step, the step to prefetch) over the `padded` rows from `first` on.
  template <typename Work>
  KP_INLINE void for_steps(int first, const Work& work) const {
    const int last = 2 * padded + coming - kStep, bands_per_head = w.bands_per_head;
    const auto step = [&](int at, int head) {
      return Step{rows + at, head * (at >= padded && at < 2 * padded ? p.v.head : p.k.head)};
    };
    int ahead = first + kStepsAhead / heads * kStep, ahead_head = kStepsAhead % heads;
    for (int key = 0; key < padded; key += kStep) {
      const Band* band = w.bands;
      for (int head = 0; head < heads; ++head) {
        const Step now = step(first + key, head), later = step(std::min(ahead, last), ahead_head);
        for (int i = 0; i < bands_per_head; ++i) work(*band++, key, now, later);
        if (++ahead_head == heads) ahead_head = 0, ahead += kStep;
      }
    }
  }
};

template <typename T, int kRows>
void score_tile(const Walk walk) {
  const int size = walk.p.head_size;
  walk.for_steps(0, [size](const Band& band, int key, Step now, Step later) KP_INLINE_LAMBDA {
    NarrowLoops<T, kRows>::score(band.scores + key * kRows, band.q, size, now, later);
  });
}

template <typename T, int kRows>
void weigh_tile(const Walk walk) {
  const int size = walk.p.value_size;
  walk.for_steps(
      walk.padded, [&](const Band& band, int key, Step now, Step later) KP_INLINE_LAMBDA {
        const int count = std::min(kStep, walk.keys - key);
        NarrowLoops<T, kRows>::weigh(band.sums, band.scores + key * kRows, size, now, later, count);
      });
}

struct Loops {
  void (*score)(Walk), (*weigh)(Walk);
};

Loops loops_for(Float dtype, int width) {
  Loops loops{};
  with_type(dtype, [&](auto type) {
    using T = decltype(type);
    if (width == 1) loops = {score_tile<T, 1>, weigh_tile<T, 1>};
    if (width == 2) loops = {score_tile<T, 2>, weigh_tile<T, 2>};
    if (width == 4) loops = {score_tile<T, 4>, weigh_tile<T, 4>};
  });
  return loops;
}

// An odd length keeps the runs out of each other's cache sets, where strides allow it.
int run_length(Tile tile) { return tile.count < kStep ? 0 : (tile.count / kStep - 1) | 1; }

// Lists a tile's rows step by step. The keys after the runs come in order, and the last repeats.
void list_rows(const AttentionParams& p, const Task& task, const HeadArray& array, Tile tile,
               const char** rows) {
  const int steps = run_length(tile), whole = steps * kStep;
  for (int run = 0; run < kStep; ++run) {
    locate(p, task, array, {tile.first + run * steps, steps}, rows + run, kStep);
  }
  locate(p, task, array, {tile.first + whole, tile.count - whole}, rows + whole);
  for (int i = tile.count; i % kPaddedKeys; ++i) rows[i] = rows[i - 1];
}

// Combines the lanes of each row.
template <int kDistance = kLanes / 2, typename Combine>
KP_INLINE Floats across_keys(Floats x, int width, Combine combine) {
  if (kDistance >= width) x = combine(x, shuffle<Across<kDistance>>(x, x));
  if constexpr (kDistance > 1) return across_keys<kDistance / 2>(x, width, combine);
  return x;
}

// Hides keys from one band of every head, from the `first` of the listed rows on.
void mask_scores(const Task& task, const Workspace& w, const Visible* visible, int row, Tile tile,
                 int first) {
  LaneMask mask;
  Ints lane_keys{};
  for (int lane = 0; lane < kLanes; ++lane) {
    mask.set(lane, visible[std::min<int>(row + lane % w.width, task.rows - 1)], tile);
    lane_keys[lane] = lane / w.width;
  }
  const int steps = run_length(tile), padded = round_up(tile.count, kPaddedKeys);
  for (int at = first; at < padded; at += kLanes / w.width) {
    const Ints listed = at + lane_keys;
    const Ints keys = listed < steps * kStep ? listed % kStep * steps + listed / kStep : listed;
    for (int head = 0; head < task.kv_heads; ++head) {
      float* scores = w.band(head, row).scores + at * w.width;
      store_vector(scores, mask.apply(load_vector<Floats>(scores), keys));
    }
  }
}

// Turns a tile's scores into weights, and rescales what came before.
void soften(Band& band, const Workspace& w, int keys) {
  Floats* scores = reinterpret_cast<Floats*>(band.scores);
  const int vectors = keys * w.width / kLanes;
  Floats top = band.top, total{};
  for (int i = 0; i < vectors; ++i) top = max(scores[i], top);
  top = across_keys(top, w.width, [](Floats a, Floats b) { return max(a, b); });
  const Floats shift = shift_for(top), factors = exp2_bounded(band.top - shift);
  for (int i = 0; i < vectors; ++i) total += scores[i] = exp2_bounded(scores[i] - shift);
  band.total = fma(band.total, factors, total);
  band.top = top;
  for (int row = 0; row < w.width; ++row) {
    const Floats factor = splat(factors[row]);
    for (int i = row * kBlock; i < w.sum_floats; i += w.width * kBlock) {
      store(band.sums + i, load(band.sums + i) * factor);
    }
  }
}

void start(const AttentionParams& p, const Task& task, const Workspace& w) {
  const int bands = task.kv_heads * w.bands_per_head;
  std::fill_n(w.q, bands * w.q_floats, 0.0f);
  std::fill_n(w.sums, bands * w.sum_floats, 0.0f);
  for (int i = 0; i < bands; ++i) {
    w.bands[i] = {splat(kMinusInfinity), Floats{}, w.q + i * w.q_floats, w.sums + i * w.sum_floats,
                  w.scores + i * w.score_floats};
  }
  const Floats scale = splat(p.scale * kLog2E);
  with_type(p.dtype, [&](auto type) {
    for (int head = 0; head < task.kv_heads; ++head) {
      for (int row = 0; row < task.rows; ++row) {
        const auto* from = at<const decltype(type)>(p.q, place_of(p, task, head, row));
        float* to = w.band(head, row).q + row % w.width * kBlock;
        for_blocks(p.head_size, [&](int64_t column, auto span) {
          store(to + column * w.width, load(from + column, span) * scale);
        });
      }
    }
  });
}

void finish(const AttentionParams& p, const Task& task, const Workspace& w,
            const Results& results) {
  alignas(64) float sums[kMaxHeadSize];
  for (int head = 0; head < task.kv_heads; ++head) {
    for (int row = 0; row < task.rows; ++row) {
      const Band& band = w.band(head, row);
      const int lane = row % w.width;
      for (int column = 0; column < p.value_size; column += kBlock) {
        const Block x = load(band.sums + column * w.width + lane * kBlock);
        store(sums + column, p.dtype == Float::bf16 ? merge_even_odd(x) : x);
      }
      const Floats total =
          across_keys(band.total, w.width, [](Floats a, Floats b) { return a + b; });
      results.take(task, head, row, {band.top[lane], total[lane], sums});
    }
  }
}

}  // namespace

int64_t narrow_bytes(const AttentionParams& p, int64_t kv_heads, int64_t rows) {
  Arena arena;
  Workspace(p, kv_heads, rows, arena);
  return arena.used();
}

void attend_narrow(const AttentionParams& p, const Task& task, const Results& results,
                   Arena arena) {
  const Workspace w(p, task.kv_heads, task.rows, arena);
  const Loops loops = loops_for(p.dtype, w.width);
  const int heads = task.kv_heads, bands = heads * w.bands_per_head;
  Visible visible[kNarrowRows];
  for (int row = 0; row < task.rows; ++row)
    visible[row] = p.visible(task.sequence, row / p.group());
  start(p, task, w);

  const char* rows[3 * kTileKeys];
  KeySpan span = task.keys;
  Tile tile = span.take(kTileKeys);
  list_rows(p, task, p.k, tile, rows);
  while (tile.count > 0) {
    const Tile next = span.take(kTileKeys);
    const int padded = round_up(tile.count, kPaddedKeys),
              coming = round_up(next.count, kPaddedKeys);
    list_rows(p, task, p.v, tile, rows + padded);
    list_rows(p, task, p.k, next, rows + 2 * padded);

    const Walk walk{p, w, rows, heads, tile.count, padded, coming};
    loops.score(walk);
    const int unmasked = sees_all(visible[0], visible[task.rows - 1], tile)
                             ? tile.count / kPaddedKeys * kPaddedKeys
                             : 0;
    for (int row = 0; unmasked < padded && row < task.rows; row += w.width) {
      mask_scores(task, w, visible, row, tile, unmasked);
    }
    for (int i = 0; i < bands; ++i) soften(w.bands[i], w, padded);
    loops.weigh(walk);

    std::copy_n(rows + 2 * padded, coming, rows);
    tile = next;
  }
  finish(p, task, w, results);
}

}  // namespace kp::cpu::KP_ISA
