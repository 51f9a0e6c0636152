// The gated delta rule, a token at a time. A head's state is [Dv, Dk].
#include <cmath>

#include "acl_standin/operators/operands.h"

using namespace kp::acl;

namespace {

struct DeltaRule {
  Tensor q, k, v, beta, g = {}, states, lengths, out;
  float scale;

  // What both operators take. The states' first axis is their own matter.
  DeltaRule(Operands& operands, const aclTensor* query, const aclTensor* key,
            const aclTensor* value, const aclTensor* beta_, const aclTensor* g_,
            const aclTensor* states_, const aclTensor* lengths_, float scale_)
      : scale(scale_) {
    q = operands.input(query, "query", {ACL_BF16}, 3);
    k = operands.input_like(key, "key", ACL_BF16, q.shape);
    v = operands.input(value, "value", {ACL_BF16}, 3);
    const int64_t tokens = q.shape[0], heads = v.shape[1];
    expect(v.shape[0] == tokens && heads % q.shape[1] == 0,
           "value must be [T, Nv, Dv], with Nv a multiple of Nk", operands.shape_error);
    beta = operands.input_like(beta_, "beta", ACL_BF16, {tokens, heads});
    if (g_) g = operands.input_like(g_, "g", ACL_FLOAT, {tokens, heads});
    states = operands.input(states_, "the state", {ACL_BF16, ACL_FLOAT}, 4);
    expect(states.shape == Shape{states.shape[0], heads, v.shape[2], q.shape[2]} &&
               entry_of(entry_of(states, 0), 0).is_contiguous,
           "the state must be [..., Nv, Dv, Dk], with its last two axes contiguous",
           operands.shape_error);
    lengths = operands.input(lengths_, "actualSeqLengths", {ACL_INT32}, 1);
  }

  void step(int64_t token, Floats& state) const {
    const auto row = [&](const Tensor& tensor) { return floats_of(entry_of(tensor, token)); };
    const int64_t heads = v.shape[1], value_size = v.shape[2], key_size = k.shape[2];
    const Floats queries = row(q), keys = row(k), strengths = row(beta);
    const Floats decays = g.span ? row(g) : Floats(heads);
    Floats values = row(v);
    for (int64_t i = 0; i < heads * value_size; ++i) {
      const int64_t head = i / value_size, its_key = head / (heads / k.shape[1]) * key_size;
      float* const s = &state[i * key_size];
      const float alpha = expf(decays[head]);
      const float change = strengths[head] * (values[i] - alpha * dot(s, &keys[its_key], key_size));
      scale_and_add(s, alpha, &keys[its_key], change, key_size);
      values[i] = scale * dot(s, &queries[its_key], key_size);
    }
    store(entry_of(out, token), values);
  }

  // A sequence resumes from the slot of its last accepted token, and stores a state for each token.
  void run_recurrent(const Tensor& slots, const Tensor& accepted) const {
    const Shape slot_of = integers_of(slots), resumed = integers_of(accepted);
    int64_t token = 0, sequence = 0;
    for (const int64_t length : integers_of(lengths)) {
      const int64_t taken = resumed[sequence++];
      require(length >= 1 && length <= 8 && token + length <= q.shape[0], kFault,
              "actualSeqLengths must be from 1 to 8, and sum to T");
      require(taken >= 1 && taken <= length, kFault, "numAcceptedTokens is out of range");
      Floats state = floats_of(entry_of(states, slot_of[token + taken - 1]));
      for (const int64_t end = token + length; token < end; ++token) {
        step(token, state);
        store(entry_of(states, slot_of[token]), state);
      }
    }
    require(token == q.shape[0], kFault, "actualSeqLengths must sum to T");
  }

  // The state is kept in its own type from one chunk to the next.
  void run_chunks(const Tensor& finals) const {
    constexpr int64_t kChunk = 64;
    if (g.span) require_within(g, -1, 0);
    require_within(beta, 0, 1), require_within(q, -1, 1), require_within(k, -1, 1);
    int64_t token = 0, sequence = 0;
    for (const int64_t length : integers_of(lengths)) {
      require(length >= 1 && token + length <= q.shape[0], kFault,
              "actualSeqLengths must be positive, and sum to T");
      const Tensor kept = entry_of(finals, sequence);
      Floats state = floats_of(entry_of(states, sequence++));
      for (int64_t done = 1; done <= length; ++done) {
        step(token++, state);
        if (done % kChunk == 0 || done == length) store(kept, state), state = floats_of(kept);
      }
    }
    require(token == q.shape[0], kFault, "actualSeqLengths must sum to T");
  }
};

}  // namespace

KP_STANDIN_OPERATOR(aclnnRecurrentGatedDeltaRule, const aclTensor* query, const aclTensor* key,
                    const aclTensor* value, const aclTensor* beta, aclTensor* stateRef,
                    const aclTensor* actualSeqLengths, const aclTensor* ssmStateIndices,
                    const aclTensor* g, const aclTensor* gk, const aclTensor* numAcceptedTokens,
                    float scaleValue, aclTensor* out) {
  return first_phase(__func__, workspaceSize, executor, [&](Operands& operands) -> Work {
    expect(!gk, "the stand-in does not model gk");
    DeltaRule r(operands, query, key, value, beta, g, stateRef, actualSeqLengths, scaleValue);
    const int64_t tokens = r.q.shape[0];
    at_most(r.v.shape[1], 256, "Nv");
    at_most(std::max(r.q.shape[2], r.v.shape[2]), 512, "Dk or Dv");
    at_most(tokens, r.states.shape[0], "T, which BlockNum bounds,");
    const Tensor slots =
        operands.input_like(ssmStateIndices, "ssmStateIndices", ACL_INT32, {tokens});
    const Tensor accepted =
        operands.input_like(numAcceptedTokens, "numAcceptedTokens", ACL_INT32, r.lengths.shape);
    r.out = operands.output(out, "out", ACL_BF16, r.v.shape, Strides::any);
    return [=] { r.run_recurrent(slots, accepted); };
  });
}

KP_STANDIN_OPERATOR(aclnnChunkGatedDeltaRule, const aclTensor* query, const aclTensor* key,
                    const aclTensor* value, const aclTensor* beta, const aclTensor* initialState,
                    const aclTensor* actualSeqLengths, const aclTensor* gOptional, float scaleValue,
                    const aclTensor* out, const aclTensor* finalState) {
  return first_phase(__func__, workspaceSize, executor, [&](Operands& operands) -> Work {
    operands.shape_error = kTilingError;
    DeltaRule r(operands, query, key, value, beta, gOptional, initialState, actualSeqLengths,
                scaleValue);
    at_most(r.v.shape[1], 64, "Nv", kTilingError);
    at_most(std::max(r.q.shape[2], r.v.shape[2]), 128, "Dk or Dv", kTilingError);
    expect(r.states.type == ACL_BF16 || is_ascend_950(), "only the 950 takes a state in fp32");
    expect(r.states.shape[0] == r.lengths.shape[0], "each sequence needs a state", kTilingError);
    r.out = operands.output(out, "out", ACL_BF16, r.v.shape);
    const Tensor finals = operands.output(finalState, "finalState", r.states.type, r.states.shape);
    return [=] { r.run_chunks(finals); };
  });
}
