#include "npu/steps.h"
#include "ops/moe_combine/params.h"

namespace kp {

void moe_combine_result(const MoeCombineResultParams& p, const Context& context) {
  using namespace npu;
  Call call(context);
  const aclDataType type = type_of(p.dtype);
  const Tensor out = tensor_of(p.out, type, p.width);
  const int64_t entries = p.tokens * p.topk;
  if (entries == 0) {
    call.plan(kInplaceZero, out);
  } else {
    plan_weighted_sum(call, call.input(tensor_of(p.gemm2, type, p.width), {entries, p.width}),
                      call.counting(entries, ACL_INT32),
                      tensor_of(p.weights, type_of(p.weight_dtype), 1), p.topk, out);
  }
  call.run();
}

}  // namespace kp
