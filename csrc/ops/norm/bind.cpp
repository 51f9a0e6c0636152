#include "bindings/launch.h"
#include "bindings/module.h"
#include "ops/norm/params.h"

namespace kp::bindings::norm {

// Checks what both norms ask: `other` is shaped like `input`, and there is one weight a column.
Float check_norm(const Array& input, const Array& other, const Array& weight) {
  const Float dtype = input.float_type();
  other.expect_type_of(input);
  weight.expect_type_of(input);
  input.expect_ndim(1, Layout::kMaxDims, "[..., hidden]");
  other.expect_shape_of(input);
  weight.expect_shape({input.size(-1)});
  return dtype;
}

void rms_norm(py::handle output_, py::handle input_, py::handle weight_, py::handle eps_) {
  constexpr const char* op = "rms_norm";
  const Array output({op, "output", output_}), input({op, "input", input_}),
      weight({op, "weight", weight_});
  const float eps = Argument{op, "eps", eps_}.non_negative_float();
  const Float dtype = check_norm(input, output, weight);
  output.expect_output({same_elements(output, input) ? nullptr : &input, &weight});
  const Writes writes({&output}, {&input, &weight});
  if (input.count() == 0) return;

  launch(kp::rms_norm,
         {dtype, input.count(input.ndim - 1), input.size(-1), output.rows(), input.rows(),
          weight.data, eps},
         input);
}

void fused_add_rms_norm(py::handle input_, py::handle residual_, py::handle weight_,
                        py::handle epsilon_) {
  constexpr const char* op = "fused_add_rms_norm";
  const Array input({op, "input", input_}), residual({op, "residual", residual_}),
      weight({op, "weight", weight_});
  const float eps = Argument{op, "epsilon", epsilon_}.non_negative_float();
  const Float dtype = check_norm(input, residual, weight);
  input.expect_output({&residual, &weight});
  residual.expect_output({&weight});
  const Writes writes({&input, &residual}, {&weight});
  if (input.count() == 0) return;

  launch(kp::fused_add_rms_norm,
         {dtype, input.count(input.ndim - 1), input.size(-1), input.rows(), residual.rows(),
          weight.data, eps},
         input);
}

void add_to_xllm_norm(py::module_& module) {
  if (kp::rms_norm) {
    define(module, "rms_norm", rms_norm,
           "output = input / sqrt(mean(input^2) + eps) * weight, over the last axis.", "output"_a,
           "input"_a, "weight"_a, "eps"_a = 1e-6);
  }
  if (kp::fused_add_rms_norm) {
    define(module, "fused_add_rms_norm", fused_add_rms_norm,
           "In place: residual += input, then input = rms_norm(residual).", "input"_a, "residual"_a,
           "weight"_a, "epsilon"_a = 1e-6);
  }
}

}  // namespace kp::bindings::norm
