// Sorting tokens by expert, multiplying each expert's, and summing them again.
#include <numeric>

#include "acl_standin/operators/operands.h"

using namespace kp::acl;

KP_STANDIN_OPERATOR(aclnnMoeInitRoutingV2, const aclTensor* x, const aclTensor* expertIdx,
                    int64_t activeNum, int64_t expertCapacity, int64_t expertNum,
                    int64_t dropPadMode, int64_t expertTokensCountOrCumsumFlag, bool,
                    const aclTensor* expandedXOut, const aclTensor* expandedRowIdxOut,
                    const aclTensor* expertTokensCountOrCumsumOut, const aclTensor*) {
  return first_phase(__func__, workspaceSize, executor, [&](Operands& operands) -> Work {
    constexpr int kInnerError = 561103;
    const int64_t flag = expertTokensCountOrCumsumFlag;
    operands.shape_error = kInnerError;
    expect(activeNum == 0 && dropPadMode == 0, "the stand-in models only the dropless mode");
    expect(flag == 1 || flag == 2, "the stand-in needs expertTokensCountOrCumsumFlag 1 or 2");
    expect(expertNum > 0 && expertCapacity >= 0, "expertNum or expertCapacity is out of range",
           kInnerError);
    const Tensor rows = operands.input(x, "x", kFloatTypes, 2);
    const Tensor ids = operands.input(expertIdx, "expertIdx", {ACL_INT32}, 2);
    expect(rows.shape[0] == ids.shape[0], "x and expertIdx differ in numRows", kInnerError);
    const Tensor expanded =
        operands.output(expandedXOut, "expandedXOut", rows.type, {ids.count(), rows.shape[1]});
    const Tensor places =
        operands.output(expandedRowIdxOut, "expandedRowIdxOut", ACL_INT32, {ids.count()});
    const Tensor totals = operands.output(expertTokensCountOrCumsumOut,
                                          "expertTokensCountOrCumsumOut", ACL_INT32, {expertNum});
    return [=] {
      Shape sorted = integers_of(ids), counts(expertNum), ends(expertNum);
      for (const int64_t id : sorted) {
        if (id < 0 || id >= expertNum) throw Failure{kFault, "expertIdx names no expert"};
        ++counts[id];
      }
      std::partial_sum(counts.begin(), counts.end(), ends.begin());
      store(totals, flag == 1 ? ends : counts);
      for (int64_t i = sorted.size(); i-- > 0;) {
        sorted[i] = --ends[sorted[i]];
        copy(entry_of(expanded, sorted[i]), entry_of(rows, i / ids.shape[1]));
      }
      store(places, sorted);
    };
  });
}

KP_STANDIN_OPERATOR(aclnnMoeTokenUnpermute, const aclTensor* permutedTokens,
                    const aclTensor* sortedIndices, const aclTensor* probsOptional, bool paddedMode,
                    const aclIntArray* restoreShapeOptional, aclTensor* out) {
  return first_phase(__func__, workspaceSize, executor, [&](Operands& operands) -> Work {
    operands.shape_error = kTilingError;
    expect(!any_given(paddedMode, restoreShapeOptional),
           "paddedMode and restoreShape are reserved");
    const Tensor rows = operands.input(permutedTokens, "permutedTokens", kFloatTypes, 2);
    const Tensor places =
        operands.input_like(sortedIndices, "sortedIndices", ACL_INT32, {rows.shape[0]});
    Tensor probs{};
    if (probsOptional) probs = operands.input(probsOptional, "probs", kFloatTypes, 2);
    const int64_t topk = probs.span ? probs.shape[1] : 1, width = rows.shape[1];
    expect(topk <= 512 && (!probs.span || probs.count() == rows.shape[0]),
           "probs must be [tokens, topK], with a topK of at most 512", kTilingError);
    const Tensor sums = operands.output(out, "out", rows.type, {rows.shape[0] / topk, width});
    return [=] {
      const Shape sources = distinct_integers_of(places);
      const Floats weights = probs.span ? floats_of(probs) : Floats(sources.size(), 1);
      Floats total(sums.count());
      for (size_t i = 0; i < sources.size(); ++i) {
        scale_and_add(&total[i / topk * width], 1, floats_of(entry_of(rows, sources[i])).data(),
                      weights[i], width);
      }
      store(sums, total);
    };
  });
}

// y[m, n] = x[m, :] · weight[:, n] + bias[n], summed in fp32.
static void multiply(const Tensor& y, const Tensor& x, Tensor weight, const Floats& bias) {
  std::swap(weight.shape[0], weight.shape[1]), std::swap(weight.strides[0], weight.strides[1]);
  weight.measure();
  const Floats a = floats_of(x), b = floats_of(weight);
  const int64_t k = x.shape[1], n = y.shape[1];
  Floats products(y.count());
  for (int64_t i = 0; i < y.shape[0] * n; ++i) {
    products[i] = dot(&a[i / n * k], &b[i % n * k], k) + bias[i % n];
  }
  store(y, products);
}

KP_STANDIN_OPERATOR(aclnnGroupedMatmulV5, const aclTensorList* x, const aclTensorList* weight,
                    const aclTensorList* biasOptional, const aclTensorList* scaleOptional,
                    const aclTensorList* offsetOptional,
                    const aclTensorList* antiquantScaleOptional,
                    const aclTensorList* antiquantOffsetOptional,
                    const aclTensorList* perTokenScaleOptional, const aclTensor* groupListOptional,
                    const aclTensorList* activationInputOptional,
                    const aclTensorList* activationQuantScaleOptional,
                    const aclTensorList* activationQuantOffsetOptional, int64_t splitItem,
                    int64_t groupType, int64_t groupListType, int64_t actType, aclIntArray*,
                    aclTensorList* out, aclTensorList* activationFeatureOutOptional,
                    aclTensorList* dynQuantScaleOutOptional) {
  return first_phase(__func__, workspaceSize, executor, [&](Operands& operands) -> Work {
    expect(!any_given(scaleOptional, offsetOptional, antiquantScaleOptional,
                      antiquantOffsetOptional, perTokenScaleOptional, activationInputOptional,
                      activationQuantScaleOptional, activationQuantOffsetOptional, actType,
                      activationFeatureOutOptional, dynQuantScaleOutOptional),
           "the stand-in models no quantisation and no activation");
    expect((splitItem == 2 || splitItem == 3) && groupType == 0,
           "the stand-in models only one output, grouped along M");
    expect(groupListType == 0 || groupListType == 1, "groupListType must be 0 or 1");
    const Tensor a =
        operands.input(operands.only_member(x, "x"), "x", kFloatTypes, 2, Strides::contiguous);
    const Tensor b = operands.input(operands.only_member(weight, "weight"), "weight", {a.type}, 3);
    const int64_t groups = b.shape[0], k = b.shape[1], n = b.shape[2];
    const bool is_transposed = !b.is_contiguous;
    expect(!is_transposed || b.strides == Shape{k * n, 1, k},
           "weight must be contiguous, or the transpose of what is");
    expect(a.shape[1] == k, "x and weight differ in K");
    at_most(groups, 1024, "the number of groups");
    at_most(std::max(k, is_transposed ? k : n), 65535, "the last axis of x or weight");
    const Tensor list = operands.input_like(groupListOptional, "groupList", ACL_INT64, {groups});
    Tensor bias{};
    if (biasOptional) {
      bias = operands.input_like(operands.only_member(biasOptional, "bias"), "bias",
                                 a.type == ACL_FLOAT16 ? ACL_FLOAT16 : ACL_FLOAT, {groups, n});
    }
    const Tensor y =
        operands.output(operands.only_member(out, "out"), "out", a.type, {a.shape[0], n});
    return [=] {
      int64_t first = 0, group = 0;
      for (const int64_t entry : integers_of(list)) {
        if (const int64_t rows = groupListType == 1 ? entry : entry - first) {
          multiply(part_of(y, 0, first, rows), part_of(a, 0, first, rows), entry_of(b, group),
                   bias.span ? floats_of(entry_of(bias, group)) : Floats(n));
          first += rows;
        }
        ++group;
      }
    };
  });
}
