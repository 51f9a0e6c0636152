// Attention for a few rows, bound by memory: decode and speculative decode.
//
// Columns lie along the lanes, and K and V are used where they are, in their own type. A step takes
// a few keys of one head. Steps go through all of a task's heads before the next keys, so a cache
// that interleaves its heads is still read from front to back.
#include "cpu/attention/softmax.h"
#include "cpu/simd/output.h"

namespace kp::cpu::KP_ISA {
namespace {

// Keys in a step, and accumulators in each loop: enough to keep two multipliers busy.
constexpr int kStep = kLanes < 8 ? 8 : kLanes;
constexpr int kStepsAhead = 2;

// A group's rows are taken in bands of 1, 2 or 4, which share each load of K and V.
constexpr int band_rows(int64_t rows) { return rows <= 2 ? rows : 4; }

// Lane i belongs to row i % kRows, here and in the scores, which are [key][row].
struct Band {
  Floats top, total;
  float *q, *sums;  // [block][row], each block in the order that T loads in
  float* scores;
};

struct Workspace {
  Workspace(const AttentionParams& p, int64_t kv_heads, int64_t rows, Arena& arena)
      : bands_per_head(ceil_div(rows, band_rows(rows))),
        q_floats(band_rows(rows) * round_up(p.head_size, kBlock)),
        sum_floats(band_rows(rows) * round_up(p.value_size, kBlock)),
        band_floats(q_floats + sum_floats + band_rows(rows) * kTileKeys),
        bands(arena.take<Band>(kv_heads * bands_per_head)),
        floats(arena.take(kv_heads * bands_per_head * band_floats)) {}

  const int64_t bands_per_head, q_floats, sum_floats, band_floats;
  Band* const bands;
  float* const floats;
};

// The keys of one step, in K or in V.
struct Step {
  const char* const* rows;
  int64_t offset;  // of the head, in bytes

  template <typename T>
  KP_INLINE const T* row(int key) const {
    return reinterpret_cast<const T*>(rows[key] + offset);
  }
};

// Halves of a and b, added pairwise: the lanes with bit kBit clear get a's, and the others b's.
template <int kBit, bool kCrossed>
struct Fold {
  static constexpr int lane(int i) { return (kCrossed ? i ^ kBit : i) + (i & kBit ? kLanes : 0); }
};

// Lane i of the result is the sum of the lanes of x[i].
template <int kCount = kLanes>
KP_INLINE Floats sum_each(const Floats* x) {
  if constexpr (kCount == 1) {
    return x[0];
  } else {
    constexpr int kBit = kCount / 2;
    const Floats a = sum_each<kBit>(x), b = sum_each<kBit>(x + kBit);
    return shuffle<Fold<kBit, false>>(a, b) + shuffle<Fold<kBit, true>>(a, b);
  }
}

// Combines the lanes of each row.
template <int kRows, int kDistance = kLanes / 2, typename Combine>
KP_INLINE Floats across_keys(Floats x, Combine combine) {
  if constexpr (kDistance < kRows) {
    return x;
  } else {
    return across_keys<kRows, kDistance / 2>(combine(x, shuffle<Across<kDistance>>(x, x)), combine);
  }
}

template <typename T, int kRows>
struct Kernel {
  // Scores for kStep keys.
  static KP_INLINE void score(const Band& band, int size, Step keys, Step ahead, float* scores) {
    constexpr int kKeys = kStep / kRows;
    for (int first = 0; first < kStep; first += kKeys, scores += kStep) {
      Floats sums[kStep] = {};
      for_blocks(size, [&](int64_t column, auto span) {
        Block q[kRows];
        for (int row = 0; row < kRows; ++row) q[row] = load(band.q + column * kRows + row * kBlock);
#pragma GCC unroll 16
        for (int key = 0; key < kKeys; ++key) {
          prefetch_block(ahead.row<T>(first + key) + column);
          const Block k = load(keys.row<T>(first + key) + column, span);
          for (int row = 0; row < kRows; ++row) {
            Floats& sum = sums[key * kRows + row];
            sum = fma(k.b, q[row].b, fma(k.a, q[row].a, sum));
          }
        }
      });
      for (int i = 0; i < kStep; i += kLanes) store_vector(scores + i, sum_each(sums + i));
    }
  }

  // Adds `count` keys to kBlocks blocks of columns.
  template <int kBlocks, typename Span>
  static KP_INLINE void add_values(float* sums, const float* weights, Step values, Step ahead,
                                   int count, int column, Span span) {
    Block totals[kBlocks * kRows];
    sums += column * kRows;
    for (int i = 0; i < kBlocks * kRows; ++i) totals[i] = load(sums + i * kBlock);
    for (int key = 0; key < count; ++key) {
      for (int block = 0; block < kBlocks; ++block) {
        prefetch_block(ahead.row<T>(key) + column + block * kBlock);
        const Block v = load(values.row<T>(key) + column + block * kBlock, span);
        for (int row = 0; row < kRows; ++row) {
          Block& total = totals[block * kRows + row];
          total = fma(v, splat(weights[key * kRows + row]), total);
        }
      }
    }
    for (int i = 0; i < kBlocks * kRows; ++i) store(sums + i * kBlock, totals[i]);
  }

  static KP_INLINE void weigh(const Band& band, int size, const float* weights, Step values,
                              Step ahead, int count) {
    constexpr int kBlocks = 4 / kRows;
    int column = 0;
    for (; column + kBlocks * kBlock <= size; column += kBlocks * kBlock) {
      add_values<kBlocks>(band.sums, weights, values, ahead, count, column, Whole{});
    }
    for_blocks(size - column, [&](int64_t i, auto span) {
      add_values<1>(band.sums, weights, values, ahead, count, column + i, span);
    });
  }

  // Turns a tile's scores into weights, and rescales what came before.
  static void soften(Band& band, int value_size, int keys, const LaneMask* mask) {
    Floats* scores = reinterpret_cast<Floats*>(band.scores);
    const int vectors = round_up(keys, kStep) * kRows / kLanes;
    if (mask) {
      Ints key;
      for (int lane = 0; lane < kLanes; ++lane) key[lane] = lane / kRows;
      for (int i = 0; i < vectors; ++i, key += kLanes / kRows)
        scores[i] = mask->apply(scores[i], key);
    }
    Floats top = band.top, total{};
    for (int i = 0; i < vectors; ++i) top = max(scores[i], top);
    top = across_keys<kRows>(top, [](Floats a, Floats b) { return max(a, b); });
    const Floats shift = shift_for(top), factors = exp2_bounded(band.top - shift);
    for (int i = 0; i < vectors; ++i) total += scores[i] = exp2_bounded(scores[i] - shift);
    band.total = fma(band.total, factors, total);
    band.top = top;
    for (int row = 0; row < kRows; ++row) {
      if (factors[row] == 1) continue;
      for (int column = 0; column < value_size; column += kBlock) {
        float* sums = band.sums + column * kRows + row * kBlock;
        store(sums, load(sums) * splat(factors[row]));
      }
    }
  }

  static void start(const AttentionParams& p, const Task& task, const Workspace& w) {
    std::fill_n(w.floats, task.kv_heads * w.bands_per_head * w.band_floats, 0.0f);
    for (int i = 0; i < task.kv_heads * w.bands_per_head; ++i) {
      float* q = w.floats + i * w.band_floats;
      w.bands[i] = {splat(kMinusInfinity), Floats{}, q, q + w.q_floats,
                    q + w.q_floats + w.sum_floats};
    }
    const Floats scale = splat(p.scale * kLog2E);
    for (int head = 0; head < task.kv_heads; ++head) {
      for (int row = 0; row < task.rows; ++row) {
        const T* from =
            p.q.at<const T>(task.batch_index, task.sequence.first_query + row / p.group(),
                            (task.first_kv_head + head) * p.group() + row % p.group());
        float* to = w.bands[head * w.bands_per_head + row / kRows].q + row % kRows * kBlock;
        for_blocks(p.head_size, [&](int64_t column, auto span) {
          store(to + column * kRows, load(from + column, span) * scale);
        });
      }
    }
  }

  static void finish(const AttentionParams& p, const Task& task, const Workspace& w,
                     const Results& results) {
    alignas(64) float sums[kMaxHeadSize + kBlock];
    for (int head = 0; head < task.kv_heads; ++head) {
      for (int row = 0; row < task.rows; ++row) {
        const Band& band = w.bands[head * w.bands_per_head + row / kRows];
        const int lane = row % kRows;
        for (int column = 0; column < p.value_size; column += kBlock) {
          const Block x = load(band.sums + column * kRows + lane * kBlock);
          store(sums + column, kSplitsEvenOdd<T> ? merge_even_odd(x) : x);
        }
        const Floats total =
            across_keys<kRows>(band.total, [](Floats a, Floats b) { return a + b; });
        results.take(task, task.first_kv_head + head, row, {band.top[lane], total[lane], sums});
      }
    }
  }

  static void run(const AttentionParams& p, const Task& task, const Workspace& w,
                  const Results& results) {
    start(p, task, w);
    Visible visible[kNarrowRows];
    for (int row = 0; row < kNarrowRows; ++row) {
      visible[row] = p.visible(task.sequence, std::min<int64_t>(row, task.rows - 1) / p.group());
    }

    // A tile's rows of K, its rows of V, and the next tile's of K, each filled up to whole steps.
    const char* rows[3 * kTileKeys + kStepsAhead * kStep];
    const auto list = [&](const HeadArray& array, Tile tile, int at, int padded) {
      locate(p, array, task.batch_index, task.first_kv_head, tile, rows + at);
      std::fill(rows + at + tile.count, rows + at + padded, rows[at + tile.count - 1]);
    };
    const int heads = task.kv_heads, bands = w.bands_per_head;
    KeySpan span = task.keys;
    for (Tile tile = span.take(), next; tile.count > 0; tile = next) {
      next = span.take();
      const int padded = round_up(tile.count, kStep);
      list(p.k, tile, 0, padded);
      list(p.v, tile, padded, padded);
      list(p.k, {next.first, std::min(next.count, kStepsAhead * kStep)}, 2 * padded,
           kStepsAhead * kStep);

      const auto step = [&](int at, int head) {
        for (; head >= heads; head -= heads) at += kStep;
        return Step{rows + at, head * (at >= padded && at < 2 * padded ? p.v.head : p.k.head)};
      };
      for (int key = 0; key < padded; key += kStep) {
        for (int head = 0; head < heads; ++head) {
          const Step now = step(key, head), ahead = step(key, head + kStepsAhead);
          for (int i = head * bands; i < (head + 1) * bands; ++i) {
            score(w.bands[i], p.head_size, now, ahead, w.bands[i].scores + key * kRows);
          }
        }
      }

      const bool is_masked =
          padded > tile.count || !sees_all(visible[0], visible[task.rows - 1], tile);
      for (int band = 0; band < bands; ++band) {
        LaneMask mask;
        for (int lane = 0; is_masked && lane < kLanes; ++lane) {
          mask.set(lane, visible[band * kRows + lane % kRows], tile);
        }
        for (int head = 0; head < heads; ++head) {
          soften(w.bands[head * bands + band], p.value_size, tile.count,
                 is_masked ? &mask : nullptr);
        }
      }

      for (int key = 0; key < padded; key += kStep) {
        const int count = std::min(kStep, tile.count - key);
        for (int head = 0; head < heads; ++head) {
          const Step now = step(padded + key, head), ahead = step(padded + key, head + kStepsAhead);
          for (int i = head * bands; i < (head + 1) * bands; ++i) {
            weigh(w.bands[i], p.value_size, w.bands[i].scores + key * kRows, now, ahead, count);
          }
        }
      }
    }
    finish(p, task, w, results);
  }
};

}  // namespace

int64_t narrow_bytes(const AttentionParams& p, int64_t kv_heads, int64_t rows) {
  Arena arena;
  Workspace(p, kv_heads, rows, arena);
  return arena.used();
}

void attend_narrow(const AttentionParams& p, const Task& task, const Results& results,
                   Arena arena) {
  const Workspace w(p, task.kv_heads, task.rows, arena);
  with_type(p.dtype, [&](auto type) {
    using T = decltype(type);
    const int rows = band_rows(task.rows);
    (rows == 1   ? Kernel<T, 1>::run
     : rows == 2 ? Kernel<T, 2>::run
                 : Kernel<T, 4>::run)(p, task, w, results);
  });
}

}  // namespace kp::cpu::KP_ISA
