#include "bindings/launch.h"
#include "bindings/module.h"
#include "ops/softcap/params.h"

namespace kp::bindings::softcap {

void softcap(py::handle out_, py::handle input_, py::handle cap_) {
  constexpr const char* op = "softcap";
  const Array out({op, "out", out_}), input({op, "input", input_});
  const float cap = Argument{op, "cap", cap_}.positive_float();
  const Elementwise arrays = check_elementwise(out, input);
  const Writes writes({&out}, {&input});
  if (out.count() == 0) return;

  launch(kp::softcap, {arrays, cap}, input);
}

void add_to_xllm_activation(py::module_& module) {
  if (!kp::softcap) return;
  define(module, "softcap", softcap, "out = cap * tanh(input / cap).", "out"_a, "input"_a, "cap"_a);
}

}  // namespace kp::bindings::softcap
