#include "bindings/launch.h"
#include "bindings/module.h"
#include "ops/norm_forms/params.h"

namespace kp::bindings::norm_forms {

NormFormParams describe_norm(const Array& input, const Array& weight, const Argument& eps) {
  NormFormParams p{};
  p.op = input.op;
  input.float_type();
  input.expect_ndim(1, Layout::kMaxDims, "[..., hidden]");
  p.rows = input.count(input.ndim - 1), p.groups = 1, p.width = input.size(-1);
  p.input = input.any_rows();
  p.weight = weight.vector_of(p.width);
  p.eps = eps.non_negative_float();
  return p;
}

AnyRows rows_like(const Array& input, const Array& other, ElementType type) {
  other.expect_type(type);
  other.expect_shape_of(input);
  return other.any_rows();
}

void gemma_rms_norm(py::handle x_, py::handle gamma_, py::handle epsilon, py::handle rstd_out,
                    py::handle norm_out) {
  constexpr const char* op = "gemma_rms_norm";
  const Array x({op, "x", x_}), gamma({op, "gamma", gamma_}), out({op, "norm_out", norm_out});
  const OptionalArray rstd({op, "rstd_out", rstd_out});
  NormFormParams p = describe_norm(x, gamma, {op, "epsilon", epsilon});
  p.weight_offset = 1;
  p.out = rows_like(x, out, x.type);
  out.expect_output({same_elements(out, x) ? nullptr : &x, &gamma, rstd});
  if (rstd) {
    rstd->expect_type(kFloat32);
    rstd->expect_rows_of(x, 1);
    rstd->expect_output({&x, &gamma});
    p.inverse_roots = rstd->rows();
  }
  const Writes writes({&out, rstd}, {&x, &gamma});
  if (x.count() > 0) launch(kp::norm_form, p, x);
}

void gemma_fused_add_rms_norm(py::handle input_, py::handle residual_, py::handle weight_,
                              py::handle epsilon) {
  constexpr const char* op = "gemma_fused_add_rms_norm";
  const Array input({op, "input", input_}), residual({op, "residual", residual_}),
      weight({op, "weight", weight_});
  NormFormParams p = describe_norm(input, weight, {op, "epsilon", epsilon});
  p.weight_offset = 1;
  p.out = p.input, p.residual = rows_like(input, residual, input.type);
  input.expect_output({&residual, &weight});
  residual.expect_output({&weight});
  const Writes writes({&input, &residual}, {&weight});
  if (input.count() > 0) launch(kp::norm_form, p, input);
}

py::object gated_layer_norm(py::handle x_, py::handle weight_, py::handle bias_, py::handle eps,
                            py::handle z_, py::handle group_size, py::handle norm_before_gate,
                            py::handle is_rms_norm) {
  constexpr const char* op = "gated_layer_norm";
  const Array x({op, "x", x_}), weight({op, "weight", weight_});
  const OptionalArray bias({op, "bias", bias_}), z({op, "z", z_});
  NormFormParams p = describe_norm(x, weight, {op, "eps", eps});
  p.bias = bias.vector_of(p.width);
  if (z) p.gate = rows_like(x, *z, x.type);
  p.gates_first = !Argument{op, "norm_before_gate", norm_before_gate}.boolean();
  p.centres = !Argument{op, "is_rms_norm", is_rms_norm}.boolean();
  const Argument grouping{op, "group_size", group_size};
  if (const int64_t size = grouping.integer(-1); size != -1) {
    if (size == 0 || p.width % size) {
      grouping.value_error("is " + std::to_string(size),
                           "-1 or a divisor of the " + std::to_string(p.width) + " columns of x");
    }
    p.groups = p.width / size, p.width = size;
  }
  x.expect_on_its_device({&weight, bias, z});
  const Result out(x, "result", x.leading_shape(x.ndim), x.type);
  p.out = out.array.any_rows();
  const Writes writes({&out.array}, {&x, &weight, bias, z});
  if (x.count() > 0) launch(kp::norm_form, p, x);
  return out.object;
}

void quantised(const char* op, py::handle out_, py::handle input_, const Array* residual,
               py::handle weight_, py::handle scale_, py::handle epsilon) {
  const Array out({op, "out", out_}), input({op, "input", input_}), weight({op, "weight", weight_}),
      scale({op, "scale", scale_});
  NormFormParams p = describe_norm(input, weight, {op, "epsilon", epsilon});
  p.out = rows_like(input, out, kFloat8);
  p.scale = scale.one_float();
  out.expect_output({&input, residual, &weight, &scale});
  if (residual) {
    p.residual = rows_like(input, *residual, input.type);
    residual->expect_output({&input, &weight, &scale});
  }
  const Writes writes({&out, residual}, {&input, &weight, &scale});
  if (input.count() > 0) launch(kp::norm_form, p, input);
}

void rms_norm_static_fp8_quant(py::handle out, py::handle input, py::handle weight,
                               py::handle scale, py::handle epsilon) {
  quantised("rms_norm_static_fp8_quant", out, input, nullptr, weight, scale, epsilon);
}

void fused_add_rms_norm_static_fp8_quant(py::handle out, py::handle input, py::handle residual_,
                                         py::handle weight, py::handle scale, py::handle epsilon) {
  constexpr const char* op = "fused_add_rms_norm_static_fp8_quant";
  const Array residual({op, "residual", residual_});
  quantised(op, out, input, &residual, weight, scale, epsilon);
}

void add_to_xllm_norm(py::module_& module) {
  if (!kp::norm_form) return;
  define(module, "gemma_rms_norm", gemma_rms_norm, "norm_out = n(x) * (1 + gamma).", "x"_a,
         "gamma"_a, "epsilon"_a, "rstd_out"_a, "norm_out"_a);
  define(module, "gemma_fused_add_rms_norm", gemma_fused_add_rms_norm,
         "In place: residual += input, then input = n(residual) * (1 + weight).", "input"_a,
         "residual"_a, "weight"_a, "epsilon"_a = 1e-6);
  define(module, "gated_layer_norm", gated_layer_norm, "Returns (n(x) * weight + bias) * silu(z).",
         "x"_a, "weight"_a, "bias"_a, "eps"_a, "z"_a, "group_size"_a = -1,
         "norm_before_gate"_a = true, "is_rms_norm"_a = true);
  define(module, "rms_norm_static_fp8_quant", rms_norm_static_fp8_quant,
         "out = n(input) * weight / scale, in FP8.", "out"_a, "input"_a, "weight"_a, "scale"_a,
         "epsilon"_a = 1e-6);
  define(module, "fused_add_rms_norm_static_fp8_quant", fused_add_rms_norm_static_fp8_quant,
         "residual += input, then out = n(residual) * weight / scale, in FP8.", "out"_a, "input"_a,
         "residual"_a, "weight"_a, "scale"_a, "epsilon"_a = 1e-6);
}

}  // namespace kp::bindings::norm_forms
