#include "npu/steps.h"
#include "ops/moe_topk/params.h"

namespace kp {

void moe_fused_topk(const MoeFusedTopkParams& p, const Context& context) {
  using namespace npu;
  Call call(context);
  const Tensor logits = call.input(tensor_of(p.logits, type_of(p.dtype), p.experts),
                                   {p.tokens, p.experts}, ACL_FLOAT);
  if (p.scoring == Scoring::softmax && !p.bias) {
    const Integers shape{p.tokens, p.topk};
    call.plan(kMoeGatingTopKSoftmaxV2, logits, {}, p.topk, p.renormalize, false,
              call.output(row_major(p.weights, ACL_FLOAT, shape), shape),
              call.output(row_major(p.ids, ACL_INT32, shape), shape), {});
  } else {
    plan_gating(call, logits, row_major(p.bias, type_of(p.bias_dtype), {p.experts}),
                {p.topk, 1, 1, p.scoring == Scoring::sigmoid}, p.renormalize, p.weights, p.ids);
  }
  call.run();
}

}  // namespace kp
