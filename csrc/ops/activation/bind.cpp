#include "bindings/launch.h"
#include "bindings/module.h"
#include "ops/activation/params.h"

namespace kp::bindings::activation {

void gated(const char* op, Activation activation, py::handle out_, py::handle input_) {
  const Array out({op, "out", out_}), input({op, "input", input_});
  const int64_t width = check_halving(out, input);
  const Writes writes({&out}, {&input});
  if (out.count() == 0) return;

  launch(kp::act_and_mul,
         {input.float_type(), activation, out.count(out.ndim - 1), width, out.rows(), input.rows()},
         input);
}

void silu_and_mul(py::handle out, py::handle input) {
  gated("silu_and_mul", Activation::silu, out, input);
}

void gelu_and_mul(py::handle out, py::handle input) {
  gated("gelu_and_mul", Activation::gelu, out, input);
}

void gelu_tanh_and_mul(py::handle out, py::handle input) {
  gated("gelu_tanh_and_mul", Activation::gelu_tanh, out, input);
}

void act_and_mul(py::handle out, py::handle input, py::handle act_mode) {
  constexpr const char* op = "act_and_mul";
  constexpr Activation kModes[] = {Activation::silu, Activation::gelu, Activation::gelu_tanh,
                                   Activation::gelu_tanh};
  const Argument mode{op, "act_mode", act_mode};
  gated(op, kModes[mode.choice({"silu", "gelu", "gelu_tanh", "gelu_pytorch_tanh"})], out, input);
}

void add_to_xllm_activation(py::module_& module) {
  if (!kp::act_and_mul) return;
  define(module, "silu_and_mul", silu_and_mul,
         "out = silu(gate) * up. An input row is d gates, then d ups.", "out"_a, "input"_a);
  define(module, "gelu_and_mul", gelu_and_mul, "out = gelu(gate) * up, with erf.", "out"_a,
         "input"_a);
  define(module, "gelu_tanh_and_mul", gelu_tanh_and_mul, "out = gelu(gate) * up, with tanh.",
         "out"_a, "input"_a);
  define(module, "act_and_mul", act_and_mul,
         "act_mode is 'silu', 'gelu', 'gelu_tanh' or 'gelu_pytorch_tanh'.", "out"_a, "input"_a,
         "act_mode"_a);
}

}  // namespace kp::bindings::activation
