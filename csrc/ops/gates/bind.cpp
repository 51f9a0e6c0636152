#include "bindings/launch.h"
#include "bindings/module.h"
#include "ops/gates/params.h"

namespace kp::bindings::gates {

void attention_gate(py::handle out_, py::handle input_, py::handle gate_) {
  constexpr const char* op = "attention_gate";
  const Array out({op, "out", out_}), input({op, "input", input_}), gate({op, "gate", gate_});
  check_elementwise(out, input);
  gate.expect_type_of(input);
  gate.expect_shape_of(input);
  out.expect_output({&gate});
  const Writes writes({&out}, {&input, &gate});
  if (out.count() == 0) return;

  launch(kp::attention_gate,
         {out.count(out.ndim - 1), out.size(-1), out.any_rows(), input.any_rows(), gate.any_rows()},
         input);
}

void swigluoai_and_mul(py::handle out_, py::handle input_, py::handle alpha, py::handle limit) {
  constexpr const char* op = "swigluoai_and_mul";
  const Array out({op, "out", out_}), input({op, "input", input_});
  const ClampedSwiglu how{Argument{op, "alpha", alpha}.finite_float(),
                          Argument{op, "limit", limit}.positive_float(), 1};
  const int64_t width = check_halving(out, input);
  const Writes writes({&out}, {&input});
  if (out.count() == 0) return;

  launch(kp::swigluoai_and_mul,
         {out.count(out.ndim - 1), width, out.any_rows(), input.any_rows(), how}, input);
}

void add_to_xllm_activation(py::module_& module) {
  if (kp::attention_gate) {
    define(module, "attention_gate", attention_gate, "out = input * sigmoid(gate).", "out"_a,
           "input"_a, "gate"_a);
  }
  if (kp::swigluoai_and_mul) {
    define(module, "swigluoai_and_mul", swigluoai_and_mul,
           "The clamped SwiGLU of gpt-oss. Gates are at even columns, and ups at odd ones.",
           "out"_a, "input"_a, "alpha"_a = 1.702, "limit"_a = 7.0);
  }
}

}  // namespace kp::bindings::gates
