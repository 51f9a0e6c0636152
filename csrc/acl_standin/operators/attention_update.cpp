// Merges attention over several sets of keys, by their natural log-sum-exp. An lse of +inf counts
// as -inf, as attention gives that for a query that sees nothing.
#include <cmath>

#include "acl_standin/operators/operands.h"

using namespace kp::acl;

KP_STANDIN_OPERATOR(aclnnAttentionUpdate, const aclTensorList* lse, const aclTensorList* localOut,
                    int64_t updateType, aclTensor* out, aclTensor* lseOut) {
  return first_phase(__func__, workspaceSize, executor, [&](Operands& operands) -> Work {
    expect(updateType == 0 && !lseOut, "the stand-in models only updateType 0, without lseOut");
    const auto &logs = runtime().lists.at(lse), &parts = runtime().lists.at(localOut);
    expect(logs.size() == parts.size() && !logs.empty(), "lse and localOut differ in length");
    at_most(logs.size(), is_ascend_950() ? 16 : 128, "the length of lse");
    const Tensor first = operands.input(parts[0], "localOut", kFloatTypes, 2);
    const int64_t rows = first.shape[0], width = first.shape[1];
    expect(width % 8 == 0 && width <= 512, "headDim must be a multiple of 8, up to 512");
    std::vector<std::pair<Tensor, Tensor>> sets;
    for (size_t i = 0; i < logs.size(); ++i) {
      sets.emplace_back(
          operands.input_like(logs[i], "lse", ACL_FLOAT, {rows}, Strides::contiguous),
          operands.input_like(parts[i], "localOut", first.type, first.shape, Strides::contiguous));
    }
    const Tensor merged = operands.output(out, "out", first.type, first.shape);
    return [=] {
      std::vector<Floats> own;
      Floats top(rows, -INFINITY), total(rows), sums(merged.count());
      for (const auto& [log, part] : sets) own.push_back(floats_of(log));
      for (int64_t row = 0; row < rows; ++row) {
        for (Floats& log : own) log[row] = log[row] == INFINITY ? -INFINITY : log[row];
        for (const Floats& log : own) top[row] = fmaxf(top[row], log[row]);
        for (const Floats& log : own) total[row] += expf(log[row] - top[row]);
        total[row] = top[row] + logf(total[row]);
      }
      for (size_t i = 0; i < sets.size(); ++i) {
        const Floats values = floats_of(sets[i].second);
        for (int64_t row = 0; row < rows; ++row) {
          const float share = expf(own[i][row] - total[row]);
          scale_and_add(&sums[row * width], 1, &values[row * width], share, width);
        }
      }
      store(merged, sums);
    };
  });
}
