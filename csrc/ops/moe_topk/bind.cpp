#include "bindings/launch.h"
#include "bindings/module.h"
#include "ops/moe_topk/params.h"

namespace kp::bindings::moe_topk {

py::tuple moe_fused_topk(py::handle gating_output, py::handle topk, py::handle renormalize,
                         py::handle correction_bias, py::handle scoring_func) {
  constexpr const char* op = "moe_fused_topk";
  const Array logits({op, "gating_output", gating_output});
  MoeFusedTopkParams params{};
  params.dtype = logits.float_type();
  if (logits.ndim == 0 || logits.size(-1) > kMaxExperts) {
    logits.wrong_shape("[..., experts] with at most " + std::to_string(kMaxExperts) + " experts");
  }
  params.experts = static_cast<int32_t>(logits.size(-1));
  params.topk = static_cast<int32_t>(Argument{op, "topk", topk}.integer(0, params.experts));
  params.renormalize = Argument{op, "renormalize", renormalize}.boolean();
  params.scoring =
      Scoring{Argument{op, "scoring_func", scoring_func}.choice({"softmax", "sigmoid"})};
  params.logits = logits.rows();

  const OptionalArray bias({op, "correction_bias", correction_bias});
  if (bias) {
    params.bias_dtype = bias->float_type();
    bias->expect_shape({params.experts});
    bias->expect_on_device_of(logits);
    params.bias = bias->data;
  }

  Shape shape = logits.leading_shape(logits.ndim);
  shape.back() = params.topk;
  const Result weights(logits, "weights", shape, kFloat32), ids(logits, "ids", shape, kInt32);
  const Writes writes({&weights.array}, {&logits});  // the weights do not vary with the bias
  if (ids.array.count() > 0) {
    params.tokens = logits.count(logits.ndim - 1);
    params.weights = weights.array.as<float>();
    params.ids = ids.array.as<int32_t>();
    launch(kp::moe_fused_topk, params, logits);
  }
  return py::make_tuple(weights.object, ids.object);
}

void add_to_xllm_moe(py::module_& module) {
  if (!kp::moe_fused_topk) return;
  define(module, "moe_fused_topk", moe_fused_topk,
         "Returns (weights, ids) of each token's best experts, best first.", "gating_output"_a,
         "topk"_a, "renormalize"_a = true, "correction_bias"_a = py::none(),
         "scoring_func"_a = "softmax");
}

}  // namespace kp::bindings::moe_topk
