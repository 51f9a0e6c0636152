#include <cmath>

#include "acl_standin/operators/operands.h"

using namespace kp::acl;

// It sorts upwards, so top-p drops the least likely while they add up to at most 1 - p.
static void filter(Floats& logits, int64_t k, const float* p) {
  const int64_t width = logits.size();
  float* const x = logits.data();
  const Shape order = ascending_order(logits);
  const float least = k > 0 && k < width ? x[order[width - k]] : -INFINITY;
  for (int64_t i = 0; i < width; ++i) x[i] = x[i] < least ? -INFINITY : x[i];
  if (!p) return;

  const float top = x[order.back()];
  double total = 0, running = 0;
  for (int64_t i = 0; i < width; ++i) total += expf(x[i] - top);
  for (const int64_t* place = order.data(); place < &order.back(); ++place) {
    running += expf(x[*place] - top) / total;
    if (running <= 1 - *p) x[*place] = -INFINITY;
  }
}

KP_STANDIN_OPERATOR(aclnnApplyTopKTopP, const aclTensor* logits, const aclTensor* p,
                    const aclTensor* k, aclTensor* out) {
  return first_phase(__func__, workspaceSize, executor, [&](Operands& operands) -> Work {
    const Tensor all = operands.input(logits, "logits", kFloatTypes, 2);
    const int64_t rows = all.shape[0];
    require(p || k, kNullArgument, "p and k are both null");
    const Tensor top_p = p ? operands.input_like(p, "p", all.type, {rows}) : Tensor{};
    const Tensor top_k = k ? operands.input_like(k, "k", ACL_INT32, {rows}) : Tensor{};
    const Tensor kept = operands.output(out, "out", all.type, all.shape, Strides::any);
    return [=] {
      if (top_p.span) require_within(top_p, 0, 1);
      const Floats shares = top_p.span ? floats_of(top_p) : Floats{};
      const Shape counts = top_k.span ? integers_of(top_k) : Shape(rows);
      for (int64_t row = 0; row < rows; ++row) {
        Floats values = floats_of(entry_of(all, row));
        filter(values, counts[row], shares.empty() ? nullptr : &shares[row]);
        store(entry_of(kept, row), values);
      }
    };
  });
}
