#include "bindings/launch.h"
#include "bindings/module.h"
#include "core/math.h"
#include "ops/lse_combine/params.h"

namespace kp::bindings::lse_combine {

Rows logarithms(const Array& lse, const Array& out) {
  lse.expect_type(kFloat32);
  const int axes = out.ndim - 1;
  const bool fits = lse.ndim == axes || (lse.ndim == out.ndim && lse.size(-1) == 1);
  if (!fits || !lse.shares_leading_shape(out, axes)) {
    lse.wrong_shape(describe(out.leading_shape(axes)) + ", or that with a last axis of 1");
  }
  out.expect_output({&lse});
  return lse.rows(axes);
}

void lse_combine(py::handle output, py::handle shared_o, py::handle shared_lse,
                 py::handle unshared_o, py::handle unshared_lse, py::handle natural_log) {
  constexpr const char* op = "lse_combine";
  const Array out({op, "output", output}), first({op, "shared_o", shared_o}),
      second({op, "unshared_o", unshared_o}),
      first_lse({op, "shared_lse", shared_lse}, Inner::any_stride),
      second_lse({op, "unshared_lse", unshared_lse}, Inner::any_stride);
  check_elementwise(out, first), check_elementwise(out, second);
  const LseCombineParams p{out.count(out.ndim - 1),
                           out.size(-1),
                           out.any_rows(),
                           first.any_rows(),
                           second.any_rows(),
                           logarithms(first_lse, out),
                           logarithms(second_lse, out),
                           Argument{op, "natural_log", natural_log}.boolean() ? kLog2E : 1};
  const Writes writes({&out}, {&first, &second, &first_lse, &second_lse});
  if (out.count() > 0) launch(kp::lse_combine, p, out);
}

void add_to_xllm_attention(py::module_& module) {
  if (!kp::lse_combine) return;
  define(module, "lse_combine", lse_combine,
         "Merges attention over two sets of keys. Each lse is in base 2, unless natural_log.",
         "output"_a, "shared_o"_a, "shared_lse"_a, "unshared_o"_a, "unshared_lse"_a,
         "natural_log"_a = false);
}

}  // namespace kp::bindings::lse_combine
