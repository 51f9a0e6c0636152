#include "npu/call.h"
#include "ops/norm_forms/params.h"

namespace kp {

static const npu::Lacks kOtherNorms{"gated_layer_norm", "rms_norm_static_fp8_quant",
                                    "fused_add_rms_norm_static_fp8_quant"};

// Only Gemma's form. Its operator has one type, so unlike ones meet in fp32.
void norm_form(const NormFormParams& p, const Context& context) {
  using namespace npu;
  Call call(context);
  const Integers shape{p.rows, p.width}, column{p.rows, 1};
  Tensor x = call.input(tensor_of(p.input, p.width), shape);
  if (p.residual) {
    const Tensor residual = tensor_of(p.residual, p.width);
    const Tensor sum = call.late_output(residual, shape, x.type);
    call.plan(kAdd, x, call.input(residual, shape), {1}, sum);
    x = sum;
  }
  const aclDataType type = p.weight.type == p.input.type ? x.type : ACL_FLOAT;
  const Tensor out = tensor_of(p.out, p.width);
  const bool is_direct = type == out.type && p.out.rows.data != p.input.rows.data;
  call.plan(kGemmaRmsNorm, call.input(x, shape, type),
            call.input(tensor_of(p.weight, p.width), {p.width}, type), p.eps,
            is_direct ? call.output(out, shape) : call.late_output(out, shape, type),
            p.inverse_roots.data ? call.output(tensor_of(p.inverse_roots, ACL_FLOAT, 1), column)
                                 : call.temporary(ACL_FLOAT, column));
  call.run();
}

}  // namespace kp
