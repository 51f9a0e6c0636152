#pragma once

#include "core/any_row.h"
#include "core/backend.h"
#include "core/sequences.h"

namespace kp {

constexpr int kMostDeltaKey = 256;
constexpr float kL2NormEps = 1e-6f;

// [slots, heads, key_size, value_size] of fp32. Strides are in bytes.
struct DeltaStates {
  char* data;  // may be null
  int64_t slot, head, row;

  KP_INLINE float* at(int64_t s, int64_t h, int64_t r = 0) const {
    return reinterpret_cast<float*>(data + s * slot + h * head + r * row);
  }
  KP_INLINE DeltaStates of(int64_t s, int64_t h) const {
    return {data + s * slot + h * head, 0, 0, row};
  }
};

// For each token: S ← exp(g) · S, S ← S + beta · k (v - Sᵀk)ᵀ, and out = rnd(scale · Sᵀq).
struct DeltaRuleParams {
  const char* op;
  Sequences sequences;
  int32_t key_size;
  int64_t value_size, group;  // value heads to a key head
  AnyHeads q, k, v, out;
  AnyRows g, beta;  // a row for each token
  float scale;
  bool normalises;
  bool is_chunked;             // it may round its factors to the tokens' type
  DeltaStates initial, final;  // both by slot; they may be the same
  bool keeps_each_token;       // its state, in that token's slot
};
KP_KERNEL void delta_rule(const DeltaRuleParams&, const Context&);
KP_KERNEL int64_t delta_rule_scratch_bytes(const DeltaRuleParams&);

}  // namespace kp
