// Attention for many rows, bound by arithmetic: prefill, and decode with a large group.
#include "ops/attention/cpu/wide_tiles.h"

namespace kp::cpu::KP_ISA {
namespace {

template <typename Unit>
class Wide {
 public:
  Wide(const AttentionParams& p, int64_t rows, Arena& arena)
      : p_(p),
        panel_count_(ceil_div(rows, kPanelRows)),
        q_words_(round_up(p.head_size / Unit::kPerWord, kLanes)),
        sum_columns_(round_up(p.value_size, std::max(kLanes, Unit::kOuterStep))),
        row_step_(odd_lines(std::max(p.head_size, p.value_size))),
        panels_(arena.take<Panel<Unit>>(panel_count_)),
        q_(arena.take<Floats>(ceil_div(rows, kLanes) * q_words_)),
        sums_(arena.take<Floats>(ceil_div(rows, kLanes) * sum_columns_)),
        scores_(arena.take<Floats>(kMeetings * kScores)),
        rows_(arena.take(kLanes * row_step_)),
        tile_(p, arena) {}

  // False, with nothing done, if the unit's words cannot hold q.
  bool attend(const Task& task, const Results& results) {
    for (int index = 0; index < panel_count_; ++index) {
      if (!start(task, index)) return false;
    }
    [[maybe_unused]] const typename Unit::Lease lease;
    KeySpan span = task.keys;
    Tile tile = span.take(kTileKeys);
    tile_.find(task, tile);
    for (Tile next; tile.count > 0; tile = next) {
      tile_.pack();
      next = span.take(kTileKeys);
      absorb(tile, tile_.find(task, next));
    }
    for (int index = 0; index < panel_count_; ++index) finish(task, index, results);
    return true;
  }

 private:
  static constexpr int kPanelRows = Panel<Unit>::kRows, kTileKeys = PackedTile<Unit>::kKeys;
  static constexpr int kMeetings = Unit::kRunsApart ? 3 : 1;  // under way at once
  static constexpr int kScores = kTileKeys * Unit::kMostVectors;

  bool start(const Task& task, int index) {
    Panel<Unit>& panel = panels_[index];
    panel.rows = std::min<int>(task.rows - index * kPanelRows, kPanelRows);
    panel.vectors = ceil_div(panel.rows, kLanes);
    panel.q = q_ + index * Unit::kMostVectors * q_words_;
    panel.sums = sums_ + index * Unit::kMostVectors * sum_columns_;
    std::fill_n(panel.top, Unit::kMostVectors, splat(kMinusInfinity));
    std::fill_n(panel.total, Unit::kMostVectors, Floats{});
    std::fill_n(panel.sums, panel.vectors * sum_columns_, Floats{});

    const char* rows[kPanelRows];
    for (int i = 0; i < panel.rows; ++i) {
      const Place place = place_of(p_, task, 0, index * kPanelRows + i);
      panel.visible[i] = p_.visible(task.sequence, place.token - task.sequence.first_query);
      rows[i] = at<const char>(p_.q, place);
    }
    std::fill(rows + panel.rows, rows + panel.vectors * kLanes, rows[panel.rows - 1]);
    for (int n = 0; n < panel.vectors; ++n) {
      if (!scale_rows(rows + n * kLanes)) return false;
      for (int word = 0; word < q_words_; word += kLanes) {
        transpose(panel.q + word * panel.vectors + n, panel.vectors * kLanes, rows_ + word,
                  row_step_);
      }
    }
    return true;
  }

  // Puts a vector's rows of q into rows_, with as much of the fold as is exact there.
  bool scale_rows(const char* const* rows) {
    if constexpr (Unit::kPerWord == 2) {
      PairedQuery paired(scale_factors(p_));
      for (int lane = 0; lane < kLanes; ++lane) {
        const auto* row = reinterpret_cast<const Bf16*>(rows[lane]);
        for_blocks(p_.head_size, [&](int64_t column, auto span) {
          paired.store(rows_ + lane * row_step_ + column / 2, load(row + column, span));
        });
      }
      return (rest_of_fold_ = paired.rest_of_fold()) != 0;
    } else {
      pack_runs<Unit>(p_.dtype, rows_, row_step_, rows, kLanes, p_.head_size);
      const float fold = scale_factors(p_).fold;
      for (int lane = 0; lane < kLanes; ++lane) {
        float* row = rows_ + lane * row_step_;
        for (int i = 0; i < p_.head_size; i += kBlock) store(row + i, load(row + i) * splat(fold));
      }
      return true;
    }
  }

  // The part of a tile from the step with the first key that the panel sees, to the last.
  Meeting<Unit> meeting(Tile tile, Panel<Unit>& panel, int turn) const {
    const Visible &first = panel.visible[0], &last = panel.visible[panel.rows - 1];
    const int64_t hidden = tile.first < first.prefix ? 0 : first.begin - tile.first;
    const int64_t skipped = std::max<int64_t>(hidden, 0) & -Meeting<Unit>::kKeyStep;
    const int64_t end = std::min<int64_t>(tile.count, std::max(last.end, last.prefix) - tile.first);
    if (end <= skipped) return {};
    return {&panel,
            {tile.first + skipped, static_cast<int>(end - skipped)},
            scores_ + turn % kMeetings * kScores,
            scale_factors(p_).gain * rest_of_fold_};
  }

  void absorb(Tile tile, Wanted wanted) {
    const int words = round_up(p_.head_size / Unit::kPerWord, Unit::kInnerStep);
    const ScoreCap cap(p_.softcap, scale_factors(p_).unit * rest_of_fold_);
    if constexpr (!Unit::kRunsApart) {
      for (int index = 0; index < panel_count_; ++index) {
        Meeting<Unit> now = meeting(tile, panels_[index], 0);
        if (!now) continue;
        now.score(tile_.keys_from(now.first_key()), words, wanted);
        now.begin_softening(cap);
        now.end_softening();
        now.weigh(tile_.values_from(now.first_key()), p_.value_size, wanted);
      }
    } else {
      // While the vector units soften one panel, the tiles score the next and weigh the last.
      Meeting<Unit> last, now;
      const int steps = words / Unit::kInnerStep + ceil_div(p_.value_size, Unit::kOuterStep);
      const int keys_per_step = round_up(ceil_div(Unit::kOuterStep, steps), 2);
      const auto meanwhile = [&]() KP_INLINE_LAMBDA { wanted(), now.soften(keys_per_step); };
      for (int index = 0; index < panel_count_ + 2; ++index) {
        Meeting<Unit> next;
        if (index < panel_count_) next = meeting(tile, panels_[index], index);
        if (now) now.begin_softening(cap);
        if (next) next.score(tile_.keys_from(next.first_key()), words, meanwhile);
        if (last) last.weigh(tile_.values_from(last.first_key()), p_.value_size, meanwhile);
        if (now) now.end_softening();
        last = std::exchange(now, next);
      }
    }
  }

  void finish(const Task& task, int index, const Results& results) const {
    const Panel<Unit>& panel = panels_[index];
    for (int n = 0; n < panel.vectors; ++n) {
      for (int column = 0; column < p_.value_size; column += kLanes) {
        transpose(rows_ + column, row_step_, panel.sums + column * panel.vectors + n,
                  panel.vectors * kLanes);
      }
      for (int lane = 0; lane < std::min(kLanes, panel.rows - n * kLanes); ++lane) {
        const RowState state{panel.top[n][lane] * rest_of_fold_, panel.total[n][lane],
                             rows_ + lane * row_step_};
        results.take(task, 0, index * kPanelRows + n * kLanes + lane, state);
      }
    }
  }

  const AttentionParams& p_;
  const int panel_count_;
  const int64_t q_words_, sum_columns_, row_step_;
  Panel<Unit>* const panels_;
  Floats *const q_, *const sums_, *const scores_;
  float* const rows_;  // a vector's worth, on their way into a panel or out of it
  PackedTile<Unit> tile_;
  float rest_of_fold_ = 1;
};

bool multiplies_pairs(const AttentionParams& p) {
  return Bf16Unit::kPerWord == 2 && p.dtype == Float::bf16;
}

}  // namespace

int64_t wide_bytes(const AttentionParams& p, int64_t rows) {
  Arena of_singles, of_pairs;
  Wide<Singles>(p, rows, of_singles);
  if (multiplies_pairs(p)) Wide<Bf16Unit>(p, rows, of_pairs);
  return std::max(of_singles.used(), of_pairs.used());
}

void attend_wide(const AttentionParams& p, const Task& task, const Results& results, Arena arena) {
  if (Arena own = arena; multiplies_pairs(p)) {
    if (Wide<Bf16Unit>(p, task.rows, own).attend(task, results)) return;
  }
  Wide<Singles>(p, task.rows, arena).attend(task, results);
}

}  // namespace kp::cpu::KP_ISA
