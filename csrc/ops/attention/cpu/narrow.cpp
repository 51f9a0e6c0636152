// Attention for a few rows, bound by memory: decode and speculative decode.
#include "ops/attention/cpu/narrow_loops.h"

namespace kp::cpu::KP_ISA {
namespace {

constexpr int kTileKeys = 512;

// The loops stride from one band's scores to the next, and the hardware prefetches that far beyond
// the last. Were the next thread's workspace there, it would keep losing its lines.
constexpr int kSpareBands = 16;

// Up to four rows of one KV head. Lane i belongs to row i % width.
struct Band {
  Floats top, total;
  float *q, *sums, *scores;
  float pair_scale;  // 0 unless q holds pairs of bf16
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
        scores(arena.take((kv_heads * bands_per_head + kSpareBands) * score_floats)) {}

  Band& band(int head, int row) const { return bands[head * bands_per_head + row / width]; }

  const int width, bands_per_head, q_floats, sum_floats;
  const int score_floats;  // with a spare line, so that the bands fall in different cache sets
  Band* const bands;
  float *const q, *const sums, *const scores;
};

// Calls work(band, key, step, the step to prefetch) for each band of each head.
template <int kRows, Cache kCache, typename Work>
KP_INLINE void for_bands(const Workspace& w, const Walk& walk, int first, const Work& work) {
  const Band* const bands = w.bands;
  const int per_head = w.bands_per_head;
  walk.for_steps<kRows, kCache>(first,
                                [&](int head, int key, Step now, Step later) KP_INLINE_LAMBDA {
                                  for (int i = 0; i < per_head; ++i)
                                    work(bands[head * per_head + i], key, now, later);
                                });
}

template <typename T, int kRows, Cache kCache>
void score_tile(const Workspace& w, const Walk walk) {
  using Loop = NarrowLoops<T, kRows, kCache>;
  const int size = walk.p.head_size;
  const auto score = [size](const Band& band, int key, Step now, Step later) KP_INLINE_LAMBDA {
    float* scores = band.scores + key * kRows;
    if constexpr (kMultipliesPairs<T, kRows>) {
      if (band.pair_scale != 0) {
        return Loop::score_pairs(scores, band.q, band.pair_scale, size, now, later);
      }
    }
    Loop::score(scores, band.q, size, now, later);
  };
  for_bands<kRows, kCache>(w, walk, 0, score);
}

template <typename T, int kRows, Cache kCache>
void weigh_tile(const Workspace& w, const Walk walk) {
  using Loop = NarrowLoops<T, kRows, kCache>;
  const int size = walk.p.value_size;
  const auto weigh = [&](const Band& band, int key, Step now, Step later) KP_INLINE_LAMBDA {
    const int count = std::min(Loop::kStep, walk.keys - key);
    Loop::weigh(band.sums, band.scores + key * kRows, size, now, later, count);
  };
  for_bands<kRows, kCache>(w, walk, walk.padded, weigh);
}

struct Loops {
  void (*score)(const Workspace&, Walk), (*weigh)(const Workspace&, Walk);
  int runs;

  template <typename T, int kRows, Cache kCache>
  static Loops of() {
    return {score_tile<T, kRows, kCache>, weigh_tile<T, kRows, kCache>,
            keys_per_step(kRows, kCache)};
  }
};

Loops loops_for(const AttentionParams& p, int width) {
  Loops loops{};
  with_cache_type(p, [&](auto type) {
    with_cache_for_rows([&](auto cache) {
      using T = decltype(type);
      constexpr Cache kCache = decltype(cache)::value;
      if (width == 1) loops = Loops::of<T, 1, kCache>();
      if (width == 2) loops = Loops::of<T, 2, kCache>();
      if (width == 4) loops = Loops::of<T, 4, kCache>();
    });
  });
  return loops;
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
                 int runs, int first) {
  LaneMask mask;
  Ints lane_keys{};
  for (int lane = 0; lane < kLanes; ++lane) {
    mask.set(lane, visible[std::min<int>(row + lane % w.width, task.rows - 1)], tile);
    lane_keys[lane] = lane / w.width;
  }
  const int steps = run_length(tile, runs), padded = round_up(tile.count, kPaddedKeys);
  for (int at = first; at < padded; at += kLanes / w.width) {
    const Ints listed = at + lane_keys;
    const Ints keys = listed < steps * runs
                          ? (listed & (runs - 1)) * steps + (listed >> __builtin_ctz(runs))
                          : listed;
    for (int head = 0; head < task.kv_heads; ++head) {
      float* scores = w.band(head, row).scores + at * w.width;
      store_vector(scores, mask.apply(load_vector<Floats>(scores), keys));
    }
  }
}

// Turns a tile's scores into weights, and rescales what came before.
void soften(Band& band, const Workspace& w, int keys, float gain) {
  Floats* scores = reinterpret_cast<Floats*>(band.scores);
  const int vectors = keys * w.width / kLanes;
  Floats top = band.top, total{};
  for (int i = 0; i < vectors; ++i) top = max(scores[i], top);
  top = across_keys(top, w.width, [](Floats a, Floats b) { return max(a, b); });
  const Floats shift = shift_for(top), factors = exp2_bounded((band.top - shift) * gain);
  for (int i = 0; i < vectors; ++i) total += scores[i] = exp2_bounded((scores[i] - shift) * gain);
  band.total = fma(band.total, factors, total);
  band.top = top;
  for (int row = 0; row < w.width; ++row) {
    const Floats factor = splat(factors[row]);
    for (int i = row * kBlock; i < w.sum_floats; i += w.width * kBlock) {
      store(band.sums + i, load(band.sums + i) * factor);
    }
  }
}

// Fills the q of a band of four for dot_pairs, and returns the rest of the fold.
[[maybe_unused]] float pair_rows(float* q, const Bf16* const* rows, int count, int size,
                                 ScaleFactors scale) {
  PairedQuery paired(scale);
  for (int row = 0; row < count; ++row) {
    for_blocks(size, [&](int64_t column, auto span) {
      paired.store(q + column * 4 + row * kBlock, load(rows[row] + column, span));
    });
  }
  return paired.rest_of_fold();
}

template <typename T>
void start_band(const AttentionParams& p, const Task& task, const Workspace& w, int head,
                int first_row) {
  Band& band = w.band(head, first_row);
  const int index = &band - w.bands, count = std::min<int>(w.width, task.rows - first_row);
  band = {splat(kMinusInfinity),
          Floats{},
          w.q + index * w.q_floats,
          w.sums + index * w.sum_floats,
          w.scores + index * w.score_floats,
          0};
  std::fill_n(band.sums, w.sum_floats, 0.0f);
  if (count < w.width) std::fill_n(band.q, w.q_floats, 0.0f);

  const T* rows[4];
  for (int row = 0; row < count; ++row) {
    rows[row] = at<const T>(p.q, place_of(p, task, head, first_row + row));
  }
  const ScaleFactors scale = scale_factors(p);
  if constexpr (kMultipliesPairs<T>) {
    if (w.width == 4 && !p.has_fp8_cache)
      band.pair_scale = pair_rows(band.q, rows, count, p.head_size, scale);
  }
  for (int row = 0; band.pair_scale == 0 && row < count; ++row) {
    for_blocks(p.head_size, [&](int64_t column, auto span) {
      const Block x = load(rows[row] + column, span) * splat(scale.fold);
      const bool reorders = kSplitsEvenOdd<T> && p.has_fp8_cache;
      store(band.q + column * w.width + row * kBlock, reorders ? merge_even_odd(x) : x);
    });
  }
}

void start(const AttentionParams& p, const Task& task, const Workspace& w) {
  with_type(p.dtype, [&](auto type) {
    for (int head = 0; head < task.kv_heads; ++head) {
      for (int row = 0; row < task.rows; row += w.width) {
        start_band<decltype(type)>(p, task, w, head, row);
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
        store(sums + column, p.kv_type() == Float::bf16 ? merge_even_odd(x) : x);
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
  const Loops loops = loops_for(p, w.width);
  const int heads = task.kv_heads, bands = heads * w.bands_per_head, runs = loops.runs;
  Visible visible[kNarrowRows];
  for (int row = 0; row < task.rows; ++row)
    visible[row] = p.visible(task.sequence, row / p.group());
  start(p, task, w);
  const float gain = scale_factors(p).gain;
  const bool opens_pages = w.width > 1 || p.is_paged();  // one row leaves the core time to spare

  const char* rows[3 * kTileKeys];
  KeySpan span = task.keys;
  Tile tile = span.take(kTileKeys);
  list_rows(p, task, p.k, tile, runs, rows);
  while (tile.count > 0) {
    const Tile next = span.take(kTileKeys);
    const int padded = round_up(tile.count, kPaddedKeys),
              coming = round_up(next.count, kPaddedKeys);
    list_rows(p, task, p.v, tile, runs, rows + padded);
    list_rows(p, task, p.k, next, runs, rows + 2 * padded);

    const Walk walk{p, rows, heads, tile.count, padded, coming};
    if (opens_pages) open_pages(p, p.k, rows, padded, runs, heads);
    loops.score(w, walk);
    for (int i = 0; p.softcap > 0 && i < bands; ++i) {
      cap_scores(reinterpret_cast<Floats*>(w.bands[i].scores), padded * w.width / kLanes,
                 {p.softcap, scale_factors(p).unit});
    }
    if (opens_pages) open_pages(p, p.v, rows + padded, padded, runs, heads);
    const int unmasked = sees_all(visible[0], visible[task.rows - 1], tile)
                             ? tile.count / kPaddedKeys * kPaddedKeys
                             : 0;
    for (int row = 0; unmasked < padded && row < task.rows; row += w.width) {
      mask_scores(task, w, visible, row, tile, runs, unmasked);
    }
    for (int i = 0; i < bands; ++i) soften(w.bands[i], w, padded, gain);
    loops.weigh(w, walk);

    std::copy_n(rows + 2 * padded, coming, rows);
    tile = next;
  }
  finish(p, task, w, results);
}

}  // namespace kp::cpu::KP_ISA
