#pragma once

#include "core/activation.h"
#include "core/any_row.h"
#include "core/backend.h"
#include "ops/moe_index/params.h"

namespace kp {

constexpr int kScaledBlock = 128, kMxBlock = 32;

// The fp32 factors of an operand, by its row and its block of k. Strides are in elements, and 0
// along an axis that they do not vary with.
struct BlockScales {
  const float* data;  // null for none
  int32_t row_shift;  // 7 where 128 rows share one
  int64_t group, row, block;

  KP_INLINE const float* address(int64_t g, int64_t r, int64_t b) const {
    return data + (g * group + (r >> row_shift) * row + b * block);
  }
  KP_INLINE float at(int64_t g, int64_t r, int64_t b) const { return data ? *address(g, r, b) : 1; }
};

// [groups, rows, k]. Strides are in bytes.
struct Weights {
  Float type;  // unless it is MXFP4
  const char* data;
  int64_t group, row;
  BlockScales scales;
  const uint8_t* exponents;  // of MXFP4, or null
  int64_t exponents_group, exponents_row;
  AnyRow bias;
  int64_t bias_group;

  KP_INLINE const char* at(int64_t g, int64_t r) const { return data + g * group + r * row; }
  KP_INLINE const uint8_t* exponents_at(int64_t g, int64_t r) const {
    return exponents + g * exponents_group + r * exponents_row;
  }
  KP_INLINE AnyRow bias_at(int64_t g, int64_t r) const { return bias.bytes_on(g * bias_group) + r; }
};

// With a gating, each column of the result is made of two rows of the weights.
struct Gating {
  enum class Kind : int32_t { none, plain, clamped };

  Kind kind;
  Activation activation;
  ClampedSwiglu clamped;
  const float *alphas, *limits, *offsets;  // if not null, each group has its own
  int64_t first_gate, first_up, step;

  KP_INLINE ClampedSwiglu clamp_of(int64_t group) const {
    return {alphas ? alphas[group] : clamped.alpha, limits ? limits[group] : clamped.limit,
            offsets ? offsets[group] : clamped.offset};
  }
  KP_INLINE explicit operator bool() const { return kind != Kind::none; }
  KP_INLINE int64_t row_of(int64_t column, bool is_up) const {
    return *this ? (is_up ? first_up : first_gate) + column * step : column;
  }
};

// Each group takes the next counts[first_group + g] rows: out = rnd(gating(a · bᵀ + bias)). A GPU
// clamps the counts to the rows that exist. With no counts, one group takes all.
struct GroupGemmParams {
  const char* op;
  int64_t m, n, k, groups, first_group;
  AnyRows a, out;
  BlockScales a_scales;
  Weights b;
  Gating gating;
  Indices counts;
  const int32_t* sources;  // if not null, row p reads row sources[p] / topk of `a`
  int32_t topk;

  KP_INLINE AnyRow input(int64_t row) const { return a[sources ? sources[row] / topk : row]; }
  KP_INLINE int64_t count(int64_t g) const { return counts ? counts[first_group + g] : m; }

  // In which the factors are multiplied. Each holds every FP8 and, but for fp16, every MXFP4.
  KP_INLINE Float math() const { return a.type == Float::fp8 ? Float::bf16 : a.type; }
};
KP_KERNEL void group_gemm(const GroupGemmParams&, const Context&);
KP_KERNEL int64_t group_gemm_scratch_bytes(const GroupGemmParams&);

// out[t] = rnd(Σ_j weights[t, j] · rows[places[t, j]]), over the ids from first_expert to
// end_expert.
struct SumExpertsParams {
  int64_t tokens, topk, width, first_expert, end_expert;
  AnyRows out, weights;
  AnyRow rows;  // dense
  Indices ids;
  const int32_t* places;

  KP_INLINE bool is_local_id(int64_t id) const { return id >= first_expert && id < end_expert; }
  KP_INLINE bool is_local(int64_t entry) const { return is_local_id(ids[entry]); }
};
KP_KERNEL void sum_experts(const SumExpertsParams&, const Context&);

}  // namespace kp
