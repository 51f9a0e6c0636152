// Checks the counts, shares the tasks among the threads, and finishes their sums.
#include <atomic>
#include <stdexcept>
#include <string>

#include "cpu/dispatch.h"
#include "cpu/indices.h"
#include "cpu/simd/activate.h"
#include "cpu/threads.h"
#include "ops/products/cpu/task.h"

namespace kp::cpu::KP_ISA {
namespace {

struct Memory {
  Memory(const GroupGemmParams& p, Arena& arena)
      : sum_bytes(round_up(std::min<int64_t>(p.m, kTaskTokens), kLanes) * kTaskRows * 4),
        thread_bytes(sum_bytes + std::max(dots_bytes(p), p.m > kFewTokens ? panels_bytes(p) : 0)),
        first_tokens(arena.take<int64_t>(p.groups + 1)),
        first_tasks(arena.take<int64_t>(p.groups + 1)),
        of_threads(arena.take<char>(thread_bytes * max_threads())) {}

  const int64_t sum_bytes, thread_bytes;
  int64_t *const first_tokens, *const first_tasks;  // of each group
  char* const of_threads;
};

Floats gated(const Gating& how, ClampedSwiglu clamp, Floats gate, Floats up) {
  if (how.kind == Gating::Kind::clamped) return activate(clamp, gate, up);
  if (how.activation == Activation::silu) return silu(gate) * up;
  if (how.activation == Activation::gelu) return activate<Activation::gelu>(gate) * up;
  return activate<Activation::gelu_tanh>(gate) * up;
}

void finish(const ProductTask& task, float* sums) {
  const GroupGemmParams& p = task.p;
  const ClampedSwiglu clamp = p.gating.clamp_of(task.group);
  alignas(64) float bias[kTaskRows] = {};
  for (int sum = 0; p.b.bias && sum < kTaskRows; sum = task.next_run(sum, 1)) {
    bias[sum] = read_element(p.b.bias_at(task.group, task.weight_row(sum)));
  }
  for (int t = 0; t < task.tokens; ++t, sums += kTaskRows) {
    const AnyRow out = p.out[task.first_token + t] + task.first_column;
    for_blocks(task.columns, [&](int64_t i, auto span) {
      Block x = load(sums + i) + load(bias + i);
      if (p.gating) {
        const Block up = load(sums + kTaskRows / 2 + i) + load(bias + kTaskRows / 2 + i);
        x = {gated(p.gating, clamp, x.a, up.a), gated(p.gating, clamp, x.b, up.b)};
      }
      store(out + i, x, span);
    });
  }
}

// Wide tasks read longer streams and pack their tokens less often, so they are narrowed only until
// each thread has a few. No sum depends on this.
int columns_of_a_task(const GroupGemmParams& p) {
  constexpr int kLeastColumns = 64;
  const int64_t runs = std::max(std::min(p.m, p.groups), ceil_div(p.m, kTaskTokens));
  const int64_t wanted = 4 * (max_threads() - 1);
  int columns = ProductTask::most_columns(p);
  while (columns > kLeastColumns && runs * ceil_div(p.n, columns) < wanted) columns /= 2;
  return columns;
}

void check_limits(const GroupGemmParams& p) {
  for (int64_t g = 0; p.gating.limits && g < p.groups; ++g) {
    if (p.gating.limits[g] > 0) continue;
    throw std::invalid_argument(std::string(p.op) + ": swiglu_limit[" + std::to_string(g) +
                                "] is not above 0");
  }
}

}  // namespace

int64_t group_gemm_scratch_bytes(const GroupGemmParams& p) {
  Arena arena;
  Memory(p, arena);
  return arena.used();
}

void group_gemm(const GroupGemmParams& p, const Context& context) {
  Arena arena(context.scratch);
  const Memory memory(p, arena);
  check_limits(p);
  const int each = columns_of_a_task(p);
  const int64_t column_runs = ceil_div(p.n, each);
  int64_t tokens = 0, tasks = 0;
  for (int64_t g = -p.first_group; g <= p.groups; ++g) {
    if (g >= 0) memory.first_tokens[g] = tokens, memory.first_tasks[g] = tasks;
    const int64_t count = g < p.groups ? p.count(g) : 0;
    if (count < 0 || count > p.m - tokens) {
      const char* name = count < 0 ? "token_count" : "the counts exceed the rows: token_count";
      index_error(p.op, name, g, count, 0, p.m - tokens);
    }
    tokens += count, tasks += g >= 0 ? ceil_div(count, kTaskTokens) * column_runs : 0;
  }
  const int64_t workers = std::min<int64_t>(tasks, max_threads());
  if (workers == 0) return;

  std::atomic<int64_t> next{0};
  const double bytes = (tasks * std::min<double>(p.n, each) + tokens * (p.n / 8.0)) * p.k / workers;
  parallel_ranges(workers, std::min(bytes, 1e9), [&](int64_t worker, int64_t) {
    char* const own = memory.of_threads + worker * memory.thread_bytes;
    auto* const sums = reinterpret_cast<float*>(own);
    for (int64_t index, g = 0; (index = next++) < tasks;) {
      while (index >= memory.first_tasks[g + 1]) ++g;
      const int64_t place = index - memory.first_tasks[g], column = place % column_runs * each;
      const int64_t first = memory.first_tokens[g] + place / column_runs * kTaskTokens;
      const int count = std::min<int64_t>(kTaskTokens, memory.first_tokens[g + 1] - first);
      const ProductTask task{
          p, g, first, column, count, static_cast<int>(std::min<int64_t>(each, p.n - column))};
      (count <= kFewTokens ? multiply_by_dots : multiply_in_panels)(task, sums,
                                                                    Arena(own + memory.sum_bytes));
      finish(task, sums);
    }
  });
}

void sum_experts(const SumExpertsParams& p, const Context&) {
  constexpr int kPiece = 2048;
  parallel_ranges(p.tokens, (p.topk + 1) * p.width * 2, [&](int64_t begin, int64_t end) {
    alignas(64) float sums[kPiece];
    for (int64_t token = begin; token < end; ++token) {
      for (int64_t first = 0; first < p.width; first += kPiece) {
        const int64_t count = std::min<int64_t>(kPiece, p.width - first);
        std::fill_n(sums, round_up(count, kBlock), 0.0f);
        for (int64_t j = 0, entry = token * p.topk; j < p.topk; ++j, ++entry) {
          if (!p.is_local(entry)) continue;
          const AnyRow row = p.rows + (p.places[entry] * p.width + first);
          const Floats weight = splat(read_element(p.weights[token] + j));
          for_blocks(count, [&](int64_t i, auto span) KP_INLINE_LAMBDA {
            store(sums + i, fma(load(row + i, span), weight, load(sums + i)));
          });
        }
        narrow(p.out[token] + first, sums, count);
      }
    }
  });
}

}  // namespace kp::cpu::KP_ISA

KP_CPU_DISPATCH(group_gemm)
KP_CPU_DISPATCH_QUERY(group_gemm_scratch_bytes)
KP_CPU_DISPATCH(sum_experts)
