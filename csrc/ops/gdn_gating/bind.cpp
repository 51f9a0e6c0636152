#include "bindings/launch.h"
#include "bindings/module.h"
#include "ops/gdn_gating/params.h"

namespace kp::bindings::gdn_gating {

py::tuple fused_gdn_gating(py::handle a_log_, py::handle a_, py::handle b_, py::handle dt_bias_,
                           py::handle beta, py::handle threshold) {
  constexpr const char* op = "fused_gdn_gating";
  const Array a_log({op, "A_log", a_log_}), a({op, "a", a_}), b({op, "b", b_}),
      dt_bias({op, "dt_bias", dt_bias_});
  a.float_type();
  a.expect_ndim(1, Layout::kMaxDims, "[..., heads]");
  b.expect_type_of(a);
  b.expect_shape_of(a);
  a.expect_on_its_device({&b, &a_log, &dt_bias});
  const Shape shape = a.leading_shape(a.ndim);
  const Result g(a, "g", shape, kFloat32), strength(a, "beta", shape, b.type);
  const GdnGatingParams p{a.count(a.ndim - 1),
                          a.size(-1),
                          a.any_rows(),
                          b.any_rows(),
                          a_log.vector_of(a.size(-1)),
                          dt_bias.vector_of(a.size(-1)),
                          {Float::fp32, g.array.data},
                          {b.float_type(), strength.array.data},
                          Argument{op, "beta", beta}.positive_float(),
                          Argument{op, "threshold", threshold}.finite_float()};
  const Writes writes({&g.array, &strength.array}, {&a_log, &a, &b, &dt_bias});
  if (a.count() > 0) launch(kp::gdn_gating, p, a);
  return py::make_tuple(g.object, strength.object);
}

void add_to_xllm_delta(py::module_& module) {
  if (!kp::gdn_gating) return;
  define(module, "fused_gdn_gating", fused_gdn_gating,
         "Returns (-exp(A_log) * softplus(a + dt_bias), sigmoid(b)).", "A_log"_a, "a"_a, "b"_a,
         "dt_bias"_a, "beta"_a = 1.0, "threshold"_a = 20.0);
}

}  // namespace kp::bindings::gdn_gating
