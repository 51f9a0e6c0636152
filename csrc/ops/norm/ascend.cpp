#include "npu/call.h"
#include "ops/norm/params.h"

namespace kp {

void rms_norm(const RmsNormParams& p, const Context& context) {
  using namespace npu;
  Call call(context);
  const aclDataType type = type_of(p.dtype);
  const Integers shape{p.rows, p.width};
  const Tensor x = call.input(tensor_of(p.input, type, p.width), shape);
  const Tensor gamma = call.input(row_major(p.weight, type, {p.width}), {p.width});
  const Tensor out = tensor_of(p.output, type, p.width);
  const Tensor y =
      out.data == x.data ? call.late_output(out, shape, type) : call.output(out, shape);
  call.plan(kRmsNorm, x, gamma, p.eps, y, call.temporary(ACL_FLOAT, {p.rows, 1}));
  call.run();
}

// The operator that works in place came only with CANN 8.5.
void fused_add_rms_norm(const FusedAddRmsNormParams& p, const Context& context) {
  using namespace npu;
  Call call(context);
  const aclDataType type = type_of(p.dtype);
  const Integers shape{p.rows, p.width};
  const Tensor input = tensor_of(p.input, type, p.width);
  const Tensor residual = tensor_of(p.residual, type, p.width);
  const Tensor gamma = call.input(row_major(p.weight, type, {p.width}), {p.width});
  const Tensor normed = call.late_output(input, shape, type);
  const Tensor sum = call.late_output(residual, shape, type);
  call.plan(kAddRmsNorm, call.input(input, shape), call.input(residual, shape), gamma, p.eps,
            normed, call.temporary(ACL_FLOAT, {p.rows, 1}), sum);
  call.run();
}

}  // namespace kp
