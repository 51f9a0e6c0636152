// Whole experts, on any back end: a sort, a gated product that gathers, a product, and a sum.
#pragma once

#include <algorithm>

#include "core/arena.h"
#include "ops/products/params.h"

namespace kp {

// The steps, without the arrays between them.
struct ExpertsParams {
  MoeComputeIndexParams sort;
  GroupGemmParams up, down;
  SumExpertsParams sum;

  // Puts those arrays in the scratch, and returns what is left for the steps' own use.
  void* connect(Arena& arena) {
    const auto dense = [](void* data, int64_t rows, int64_t stride) {
      return Rows{static_cast<char*>(data), 1, {rows}, {stride}};
    };
    const auto rows_of = [&](int64_t width) {
      const int64_t bytes = width * size_of(up.a.type);
      return AnyRows{up.a.type, dense(arena.take<char>(sort.entries * bytes), sort.entries, bytes)};
    };
    sum.places = sort.src_dst = arena.take<int32_t>(sort.entries);
    up.sources = sort.dst_src = arena.take<int32_t>(sort.entries);
    sort.expert_sizes = arena.take<int32_t>(sort.experts);
    up.counts = down.counts = {dense(sort.expert_sizes, sort.experts, sizeof(int32_t)), false};
    down.a = up.out = rows_of(up.n);
    down.out = rows_of(down.n);
    sum.rows = down.out[0];
    const int64_t to_sort =
        moe_compute_index_scratch_bytes ? moe_compute_index_scratch_bytes(sort) : 0;
    return arena.take<char>(
        std::max({to_sort, group_gemm_scratch_bytes(up), group_gemm_scratch_bytes(down)}));
  }
};

inline int64_t experts_scratch_bytes(const ExpertsParams& given) {
  Arena arena;
  ExpertsParams(given).connect(arena);
  return arena.used();
}

inline void run_experts(const ExpertsParams& given, const Context& context) {
  Arena arena(context.scratch);
  ExpertsParams p = given;
  Context own = context;
  own.scratch = p.connect(arena);
  if (p.sort.entries > 0) {
    moe_compute_index(p.sort, own);
    if (p.up.n > 0) group_gemm(p.up, own);
    group_gemm(p.down, own);
  }
  sum_experts(p.sum, own);
}

}  // namespace kp
