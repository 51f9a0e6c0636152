#include "npu/steps.h"
#include "ops/activation/params.h"

namespace kp {

void act_and_mul(const ActAndMulParams& p, const Context& context) {
  using namespace npu;
  Call call(context);
  const aclDataType type = type_of(p.dtype);
  const Tensor input = call.input(tensor_of(p.input, type, 2 * p.width), {p.rows, 2 * p.width});
  const Tensor out = call.output(tensor_of(p.out, type, p.width), {p.rows, p.width});
  plan_act_and_mul(call, p.activation, input, out);
  call.run();
}

}  // namespace kp
