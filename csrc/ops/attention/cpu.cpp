// Checks a call's indices, shares its tasks among the threads, and merges the splits.
#include <atomic>
#include <string>

#include "cpu/dispatch.h"
#include "cpu/indices.h"
#include "ops/attention/cpu/plan.h"

namespace kp::cpu::KP_ISA {
namespace {

// An entry of the table that no query reaches may hold anything.
void check_blocks(const AttentionParams& p, const Plan& plan, int64_t b) {
  const Sequence sequence = p.sequence(b);
  if (sequence.queries == 0) return;
  KeySpan span = plan.keys_of(sequence, 0, sequence.queries - 1);
  for (Tile tile = span.take(INT32_MAX); tile.count > 0; tile = span.take(INT32_MAX)) {
    const int64_t last = (tile.first + tile.count - 1) / p.block_size;
    for (int64_t page = tile.first / p.block_size; page <= last; ++page) {
      const int64_t block = p.block_table.at(page, b);
      if (block >= 0 && block < p.blocks) continue;
      const std::string row = "block_table[" + std::to_string(b) + "]";
      index_error("paged_attention", row.c_str(), page, block, 0, p.blocks - 1);
    }
  }
}

void check_indices(const AttentionParams& p, const Plan& plan) {
  const char* op = p.is_paged() ? "paged_attention" : "attention";
  for (int64_t b = 0; p.kv_lens.data && b < p.batch; ++b) {
    const int64_t keys = p.kv_lens.at(b);
    if (keys < 0 || keys > p.max_keys) index_error(op, "kv_lens", b, keys, 0, p.max_keys);
  }
  for (int64_t b = 0; p.q_starts.data && b <= p.batch; ++b) {
    const int64_t start = p.q_starts.at(b), least = b ? p.q_starts.at(b - 1) : 0;
    if (start < least || start > p.q_tokens)
      index_error(op, "q_starts", b, start, least, p.q_tokens);
  }
  for (int64_t b = 0; p.is_paged() && b < p.batch; ++b) check_blocks(p, plan, b);
}

void merge_splits(const AttentionParams& p, const Plan& plan, const Results& results) {
  const int64_t bytes = plan.most_splits() * p.value_size * sizeof(float);
  parallel_ranges(p.batch * p.q_heads, bytes, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t b = i / p.q_heads;
      const Cut cut = plan.cut(b);
      for (int64_t query = 0; cut.splits > 1 && query < cut.sequence.queries; ++query) {
        results.merge({b, cut.sequence.first_query + query, i % p.q_heads}, cut.splits);
      }
    }
  });
}

}  // namespace

int64_t attention_scratch_bytes(const AttentionParams& p) {
  Arena arena;
  Plan(p).memory(arena);
  return arena.used();
}

void attention(const AttentionParams& p, const Context& context) {
  const Plan plan(p);
  check_indices(p, plan);
  Arena arena(context.scratch);
  const Plan::Memory memory = plan.memory(arena);
  const Results results(p, memory.partials, plan.most_splits());

  // The work is counted in bytes of the same duration: about one for four multiplications.
  int64_t tasks = 0;
  double work = 0;
  for (int64_t b = 0; b < p.batch; ++b) {
    const Cut cut = plan.cut(b);
    memory.first_tasks[b] = std::exchange(tasks, tasks + cut.tasks());
    work += (cut.sequence.keys + 16.0) * (cut.sequence.queries * p.q_heads / 4.0 + 2 * p.kv_heads);
  }
  memory.first_tasks[p.batch] = tasks;
  const int64_t workers = std::min<int64_t>(tasks, plan.threads());
  if (workers == 0) return;

  // Tasks differ in length, so each thread takes the next one when it is free.
  std::atomic<int64_t> next{0};
  const double bytes = std::min(work * (p.head_size + p.value_size) / workers, 1e9);
  parallel_ranges(workers, static_cast<int64_t>(bytes), [&](int64_t worker, int64_t) {
    const Arena workspace(memory.workspaces + worker * memory.workspace_bytes);
    for (int64_t index, b = 0; (index = next++) < tasks;) {
      while (index >= memory.first_tasks[b + 1]) ++b;
      const Cut cut = plan.cut(b);
      const Task task = plan.task(cut, b, index - memory.first_tasks[b]);
      (cut.is_narrow ? attend_narrow : attend_wide)(p, task, results, workspace);
    }
  });
  if (plan.most_splits() > 1) merge_splits(p, plan, results);
}

}  // namespace kp::cpu::KP_ISA

KP_CPU_DISPATCH(attention)
KP_CPU_DISPATCH_QUERY(attention_scratch_bytes)
