// How a call is cut into tasks. Only the splits of the keys change a result's bits, and they depend
// on the shape alone. How heads are grouped and who runs a task may depend on the threads.
#pragma once

#include <cstdlib>

#include "cpu/matrix/core.h"
#include "cpu/threads.h"
#include "ops/attention/cpu/softmax.h"

namespace kp::cpu::KP_ISA {

// One sequence's tasks: every combination of its runs of heads, runs of rows and splits.
struct Cut {
  Sequence sequence;
  bool is_narrow;
  int64_t heads_per_task, rows_per_task, head_runs, row_runs, splits;

  int64_t tasks() const { return head_runs * row_runs * splits; }
};

class Plan {
 public:
  explicit Plan(const AttentionParams& params) : p_(params), threads_(max_threads()) {
    const int64_t rows = (p_.is_paged() ? 1 : p_.batch) * p_.q_tokens * p_.q_heads;
    most_splits_ = AttentionParams::clamp(
        std::min(kMostPartials / rows, p_.max_keys / kLeastSplitKeys), 1, kMostSplits);
    partial_floats_ = most_splits_ > 1 ? rows * most_splits_ * Results::floats_per_partial(p_) : 0;
  }

  // The scratch of a call.
  struct Memory {
    int64_t* first_tasks;  // of each sequence, and then their number
    float* partials;
    char* workspaces;
    int64_t workspace_bytes;
  };
  Memory memory(Arena& arena) const {
    const int64_t rows = (p_.is_paged() && !p_.q_starts.data ? 1 : p_.q_tokens) * p_.group();
    const int64_t heads = std::min(p_.kv_heads, kMostHeads);
    int64_t bytes = narrow_bytes(p_, heads, std::min<int64_t>(rows, kNarrowRows));
    if (!is_narrow(rows))
      bytes = std::max(bytes, wide_bytes(p_, std::min(rows, rows_per_task(rows))));
    return {arena.take<int64_t>(p_.batch + 1), arena.take(partial_floats_),
            arena.take<char>(bytes * threads_), bytes};
  }

  int threads() const { return threads_; }
  int64_t most_splits() const { return most_splits_; }

  KeySpan keys_of(const Sequence& sequence, int64_t first_query, int64_t last_query) const {
    return {p_.visible(sequence, first_query), p_.visible(sequence, last_query)};
  }

  Cut cut(int64_t batch_index) const {
    const Sequence sequence = p_.sequence(batch_index);
    const int64_t rows = sequence.queries * p_.group();
    const int64_t keys = rows ? keys_of(sequence, 0, sequence.queries - 1).count() : 0;
    const int64_t splits = AttentionParams::clamp(keys / kLeastSplitKeys, 1, most_splits_);

    // Heads that are interleaved in memory stay together, as far as every thread still gets work.
    int64_t heads = 1;
    if (is_narrow(rows) && std::abs(p_.k.head) < std::abs(p_.k.token)) {
      const int64_t runs = ceil_div(2 * threads_ - 1, p_.batch * splits);
      heads = ceil_div(p_.kv_heads, std::max(runs, ceil_div(p_.kv_heads, kMostHeads)));
    }
    const int64_t each = rows_per_task(rows), head_runs = ceil_div(p_.kv_heads, heads);
    return {sequence, is_narrow(rows), heads, each, head_runs, ceil_div(rows, each), splits};
  }

  // The last rows come first, since under a causal mask they take the longest.
  Task task(const Cut& cut, int64_t batch_index, int64_t index) const {
    const int64_t split = index % cut.splits, run = index / cut.splits;
    const int64_t first_row = (cut.row_runs - 1 - run % cut.row_runs) * cut.rows_per_task;
    const int64_t first_head = run / cut.row_runs * cut.heads_per_task;
    const int64_t rows =
        std::min<int64_t>(cut.sequence.queries * p_.group() - first_row, cut.rows_per_task);
    const KeySpan keys =
        keys_of(cut.sequence, first_row / p_.group(), (first_row + rows - 1) / p_.group());
    return {batch_index,
            cut.sequence,
            first_head,
            std::min(cut.heads_per_task, p_.kv_heads - first_head),
            first_row,
            rows,
            keys.part(split, cut.splits),
            split,
            cut.splits};
  }

 private:
  static constexpr int64_t kLeastSplitKeys = 512, kMostSplits = 32;
  static constexpr int64_t kMostPartials = 4096;  // more rows than this fill the cores unsplit
  static constexpr int64_t kMostHeads = 32;

  static constexpr int64_t kWideRows = 192, kLeastWideTasks = 32;

  // The narrow kernel reads V along its columns. Beyond 8 rows, packing a key for tiles takes fewer
  // instructions than its products on vectors.
  bool is_narrow(int64_t rows) const {
    const int most = Bf16Unit::kRunsApart && p_.dtype == Float::bf16 ? 8 : kNarrowRows;
    return rows <= most && p_.v_column_stride == size_of(p_.kv_type());
  }

  // Faster products need more rows to repay the packing, as far as their q and sums stay in L2.
  int64_t rows_per_task(int64_t rows) const {
    if (Bf16Unit::kPerWord == 1 || p_.dtype != Float::bf16) return kWideRows;
    const int64_t most = (Bf16Unit::kRunsApart ? 1024 : 512) / (p_.head_size + p_.value_size);
    const int64_t spare = rows * p_.kv_heads / (kWideRows * kLeastWideTasks);
    return kWideRows * AttentionParams::clamp(std::min(most, spare), 1, 4);
  }

  const AttentionParams& p_;
  const int threads_;
  int64_t most_splits_, partial_floats_;
};

}  // namespace kp::cpu::KP_ISA
