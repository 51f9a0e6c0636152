// Choosing each token's experts.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "acl_standin/operators/operands.h"

using namespace kp::acl;

namespace {

Floats softmax(Floats x) {
  const float top = *std::max_element(x.begin(), x.end());
  for (float& each : x) each = expf(each - top);
  const float total = dot(x.data(), Floats(x.size(), 1).data(), x.size());
  for (float& each : x) each /= total;
  return x;
}

Floats sigmoid(Floats x) {
  for (float& each : x) each = 1 / (1 + expf(-each));
  return x;
}

// The places of the k greatest. The reference leaves ties and NaN open.
Shape best(Floats scores, int64_t k) {
  for (float& score : scores) score = -score;
  Shape order = ascending_order(scores);
  order.resize(k);
  return order;
}

Floats taken(const Floats& scores, const Shape& places) {
  Floats values;
  for (const int64_t place : places) values.push_back(scores[place]);
  return values;
}

// The experts of all but the best groups get -inf.
void mask_groups(Floats& scores, int64_t groups, int64_t kept, int64_t summed) {
  const int64_t each = scores.size() / groups;
  Floats merits;
  for (int64_t group = 0; group < groups; ++group) {
    const Floats own(scores.begin() + group * each, scores.begin() + (group + 1) * each);
    const Floats top = taken(own, best(own, summed));
    merits.push_back(std::accumulate(top.begin(), top.end(), 0.0f));
  }
  const Shape order = best(merits, groups);
  for (int64_t rank = kept; rank < groups; ++rank) {
    std::fill_n(scores.begin() + order[rank] * each, each, -INFINITY);
  }
}

}  // namespace

KP_STANDIN_OPERATOR(aclnnMoeGatingTopKSoftmaxV2, const aclTensor* x,
                    const aclTensor* finishedOptional, int64_t k, int64_t renorm,
                    bool outputSoftmaxResultFlag, const aclTensor* yOut,
                    const aclTensor* expertIdxOut, const aclTensor*) {
  return first_phase(__func__, workspaceSize, executor, [&](Operands& operands) -> Work {
    operands.shape_error = kTilingError;
    expect(!any_given(finishedOptional, outputSoftmaxResultFlag),
           "the stand-in models neither finishedOptional nor the softmax as an output");
    const Tensor logits = operands.input(x, "x", kFloatTypes, 2);
    expect(k >= 0 && k <= logits.shape[1] && k <= 1024, "k is out of range", kTilingError);
    expect(renorm == 0 || renorm == 1, "renorm must be 0 or 1", kTilingError);
    const Tensor y = operands.output(yOut, "yOut", logits.type, {logits.shape[0], k});
    const Tensor ids = operands.output(expertIdxOut, "expertIdxOut", ACL_INT32, y.shape);
    return [=] {
      for (int64_t token = 0; token < logits.shape[0]; ++token) {
        const Floats row = floats_of(entry_of(logits, token)), scores = renorm ? row : softmax(row);
        const Shape chosen = best(scores, k);
        store(entry_of(y, token), renorm ? softmax(taken(scores, chosen)) : taken(scores, chosen));
        store(entry_of(ids, token), chosen);
      }
    };
  });
}

KP_STANDIN_OPERATOR(aclnnMoeGatingTopK, const aclTensor* x, const aclTensor* biasOptional,
                    int64_t k, int64_t kGroup, int64_t groupCount, int64_t groupSelectMode,
                    int64_t renorm, int64_t normType, bool outFlag, double routedScalingFactor,
                    double eps, const aclTensor* yOut, const aclTensor* expertIdxOut,
                    const aclTensor* outOut) {
  return first_phase(__func__, workspaceSize, executor, [&](Operands& operands) -> Work {
    operands.shape_error = kTilingError;
    const Tensor logits = operands.input(x, "x", kFloatTypes, 2);
    const int64_t experts = logits.shape[1];
    Tensor bias{};
    if (biasOptional) bias = operands.input_like(biasOptional, "bias", logits.type, {experts});
    const auto tiles = [](bool holds, const char* otherwise) {
      expect(holds, otherwise, kTilingError);
    };
    tiles(groupCount > 0 && experts % groupCount == 0, "groupCount must divide the experts");
    const int64_t each = experts / groupCount;
    tiles(each > 2, "a group must hold more than 2 experts");
    tiles((each + 31) / 32 * 32 * groupCount <= 2048, "the groups, padded to 32, exceed 2048");
    tiles(kGroup >= 1 && kGroup <= groupCount, "kGroup is out of range");
    tiles(k >= 1 && k <= each * kGroup, "k is out of range");
    tiles(((groupSelectMode | normType) & ~1) == 0, "groupSelectMode and normType must be 0 or 1");
    tiles(renorm == 0, "renorm must be 0, as in the first releases");
    const Tensor y = operands.output(yOut, "yOut", logits.type, {logits.shape[0], k});
    const Tensor ids = operands.output(expertIdxOut, "expertIdxOut", ACL_INT32, y.shape);
    const Tensor normed = operands.output(outOut, "outOut", ACL_FLOAT, logits.shape);
    return [=] {
      const Floats biases = bias.span ? floats_of(bias) : Floats(experts);
      for (int64_t token = 0; token < logits.shape[0]; ++token) {
        const Floats scores = (normType ? sigmoid : softmax)(floats_of(entry_of(logits, token)));
        Floats ranks = scores;
        scale_and_add(ranks.data(), 1, biases.data(), 1, experts);
        if (groupCount > 1) mask_groups(ranks, groupCount, kGroup, groupSelectMode + 1);
        const Shape chosen = best(ranks, k);
        Floats weights = taken(scores, chosen);
        const float total = std::accumulate(weights.begin(), weights.end(), 0.0f);
        for (float& weight : weights) {
          if (normType) weight /= total + static_cast<float>(eps);
          weight *= static_cast<float>(routedScalingFactor);
        }
        store(entry_of(y, token), weights), store(entry_of(ids, token), chosen);
        if (outFlag) store(entry_of(normed, token), scores);
      }
    };
  });
}
