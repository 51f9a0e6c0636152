#include "npu/steps.h"
#include "ops/gates/params.h"

namespace kp {

void swigluoai_and_mul(const SwigluoaiParams& p, const Context& context) {
  using namespace npu;
  Call call(context);
  plan_clamped_swiglu(call, p.how,
                      call.input(tensor_of(p.input, 2 * p.width), {p.rows, 2 * p.width}), true,
                      call.output(tensor_of(p.out, p.width), {p.rows, p.width}));
  call.run();
}

}  // namespace kp
