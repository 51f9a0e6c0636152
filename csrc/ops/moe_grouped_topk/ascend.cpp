#include "npu/steps.h"
#include "ops/moe_grouped_topk/params.h"

namespace kp {

void grouped_topk(const GroupedTopkParams& p, const Context& context) {
  using namespace npu;
  Call call(context);
  call.require(p.is_sigmoid, "aclnnMoeGatingTopK takes logits, not scores");
  plan_gating(call, call.input(tensor_of(p.logits, p.experts), {p.tokens, p.experts}, ACL_FLOAT),
              tensor_of(p.bias, p.experts), {p.topk, p.kept_groups, p.groups, true, p.factor},
              p.renormalize, p.weights, p.ids);
  call.run();
}

}  // namespace kp
