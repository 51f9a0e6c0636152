#include "bindings/launch.h"
#include "bindings/module.h"
#include "core/activation.h"

namespace kp::bindings {
namespace {

void gated(const char* op, Activation activation, py::handle out_, py::handle input_) {
  const Array out({op, "out", out_}), input({op, "input", input_});
  const Float dtype = input.float_type();
  out.expect_type_of(input);
  if (input.ndim == 0 || input.size(-1) % 2 != 0) input.wrong_shape("[..., 2 * d]");
  const int leading = input.ndim - 1;
  const int64_t width = input.size(-1) / 2;
  if (out.ndim != input.ndim || !out.shares_leading_shape(input, leading) ||
      out.size(-1) != width) {
    Shape expected = input.leading_shape(leading);
    expected.push_back(width);
    out.wrong_shape(describe(expected));
  }
  out.expect_output({&input});
  const Writes writes({&out}, {&input});
  if (out.count() == 0) return;

  launch(kp::act_and_mul, {dtype, activation, out.count(leading), width, out.rows(), input.rows()},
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

}  // namespace
}  // namespace kp::bindings

KP_MODULE(xllm_activation, "Gated activations. An input row is d gates, then d ups.", module) {
  using namespace pybind11::literals;
  if (!kp::act_and_mul) return;
  module.def("silu_and_mul", kp::bindings::silu_and_mul, "out"_a, "input"_a,
             "silu_and_mul(out, input)\n--\n\nout = silu(gate) * up.");
  module.def("gelu_and_mul", kp::bindings::gelu_and_mul, "out"_a, "input"_a,
             "gelu_and_mul(out, input)\n--\n\nout = gelu(gate) * up, with erf.");
  module.def("gelu_tanh_and_mul", kp::bindings::gelu_tanh_and_mul, "out"_a, "input"_a,
             "gelu_tanh_and_mul(out, input)\n--\n\nout = gelu(gate) * up, with tanh.");
  module.def("act_and_mul", kp::bindings::act_and_mul, "out"_a, "input"_a, "act_mode"_a,
             "act_and_mul(out, input, act_mode)\n--\n\n"
             "act_mode is 'silu', 'gelu', 'gelu_tanh' or 'gelu_pytorch_tanh'.");
}
