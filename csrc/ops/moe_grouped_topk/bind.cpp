#include "bindings/launch.h"
#include "bindings/module.h"
#include "ops/moe_grouped_topk/params.h"

namespace kp::bindings::moe_grouped_topk {

py::tuple grouped_topk(py::handle scores_, py::handle n_group, py::handle topk_group,
                       py::handle topk, py::handle renormalize, py::handle factor, py::handle bias_,
                       py::handle scoring_func) {
  constexpr const char* op = "grouped_topk";
  const Array scores({op, "scores", scores_});
  const OptionalArray bias({op, "bias", bias_});
  GroupedTopkParams p{};
  scores.float_type();
  p.groups = Argument{op, "n_group", n_group}.integer(1, kMaxExperts);
  if (scores.ndim == 0 || scores.size(-1) > kMaxExperts || scores.size(-1) % p.groups) {
    scores.wrong_shape("[..., experts] with a multiple of n_group, " + std::to_string(p.groups) +
                       ", up to " + std::to_string(kMaxExperts));
  }
  p.experts = scores.size(-1), p.tokens = scores.count(scores.ndim - 1);
  p.kept_groups = Argument{op, "topk_group", topk_group}.integer(1, p.groups);
  p.topk = Argument{op, "topk", topk}.integer(0, p.experts / p.groups * p.kept_groups);
  p.renormalize = Argument{op, "renormalize", renormalize}.boolean();
  p.factor = Argument{op, "routed_scaling_factor", factor}.finite_float();
  p.is_sigmoid = Argument{op, "scoring_func", scoring_func}.integer(0, 1);
  p.logits = scores.any_rows(), p.bias = bias.vector_of(p.experts);
  scores.expect_on_its_device({bias});

  Shape shape = scores.leading_shape(scores.ndim);
  shape.back() = p.topk;
  const Result weights(scores, "weights", shape, kFloat32), ids(scores, "ids", shape, kInt32);
  p.weights = weights.array.as<float>(), p.ids = ids.array.as<int32_t>();
  const Writes writes({&weights.array}, {&scores});
  if (ids.array.count() > 0) launch(kp::grouped_topk, p, scores);
  return py::make_tuple(weights.object, ids.object);
}

void add_to_xllm_moe(py::module_& module) {
  if (!kp::grouped_topk) return;
  define(module, "grouped_topk", grouped_topk,
         "Returns (weights, ids) of each token's best experts among its best groups.", "scores"_a,
         "n_group"_a, "topk_group"_a, "topk"_a, "renormalize"_a = true,
         "routed_scaling_factor"_a = 1.0, "bias"_a = py::none(), "scoring_func"_a = 1);
}

}  // namespace kp::bindings::moe_grouped_topk
