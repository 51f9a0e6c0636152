#include "bindings/launch.h"
#include "bindings/module.h"
#include "core/moe.h"

namespace kp::bindings {
namespace {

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

  std::optional<Array> bias;
  if (!correction_bias.is_none()) {
    bias.emplace(Argument{op, "correction_bias", correction_bias});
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

py::tuple moe_compute_index(py::handle expert_id, py::handle num_experts) {
  constexpr const char* op = "moe_compute_index";
  const Array ids({op, "expert_id", expert_id});
  const Indices indices = ids.indices();
  const int64_t entries = ids.count();
  if (entries > INT32_MAX) ids.wrong_shape("fewer than 2^31 entries, as the results are int32");
  const int64_t experts = Argument{op, "num_experts", num_experts}.integer(0, INT32_MAX);

  const Result src_dst(ids, "src_dst", {entries}, kInt32),
      dst_src(ids, "dst_src", {entries}, kInt32), sizes(ids, "expert_sizes", {experts}, kInt32);
  expect_unrecorded(ids);
  if (entries + experts > 0) {
    launch(kp::moe_compute_index,
           {static_cast<int32_t>(entries), static_cast<int32_t>(experts), indices,
            src_dst.array.as<int32_t>(), dst_src.array.as<int32_t>(), sizes.array.as<int32_t>()},
           ids, moe_compute_index_scratch_bytes);
  }
  return py::make_tuple(src_dst.object, dst_src.object, sizes.object);
}

py::object moe_combine_result(py::handle gemm2_, py::handle reduce_weight, py::handle tokens_,
                              py::handle topk_, py::handle out_) {
  constexpr const char* op = "moe_combine_result";
  const Array gemm2({op, "gemm2", gemm2_}), weights({op, "reduce_weight", reduce_weight});
  const int64_t topk = Argument{op, "topk", topk_}.integer(0);
  const int64_t tokens =
      Argument{op, "N", tokens_}.integer(0, INT64_MAX / std::max<int64_t>(topk, 1));
  const Float dtype = gemm2.float_type(), weight_dtype = weights.float_type();
  if (gemm2.ndim < 2 || gemm2.count(gemm2.ndim - 1) != tokens * topk) {
    gemm2.wrong_shape("[" + std::to_string(tokens * topk) + ", hidden], that is N * topk rows");
  }
  if (weights.count() != tokens * topk || (weights.ndim > 1 && weights.size(-1) != topk)) {
    weights.wrong_shape(describe({tokens, topk}) + ", that is [N, topk]");
  }

  const int64_t width = gemm2.size(-1);
  const py::object result = out_.is_none() ? new_array(gemm2, gemm2, {tokens, width}, gemm2.type)
                                           : py::reinterpret_borrow<py::object>(out_);
  const Array out({op, "out", result});
  out.expect_type_of(gemm2);
  out.expect_shape({tokens, width});
  out.expect_output({&gemm2, &weights});
  const Writes writes({&out}, {&gemm2, &weights});
  if (out.count() > 0) {
    launch(kp::moe_combine_result,
           {dtype, weight_dtype, tokens, topk, width, out.rows(), gemm2.rows(),
            weights.rows(weights.ndim)},
           gemm2);
  }
  return result;
}

}  // namespace
}  // namespace kp::bindings

KP_MODULE(xllm_moe, "Mixture-of-experts routing.", module) {
  using namespace pybind11::literals;
  if (kp::moe_fused_topk) {
    module.def("moe_fused_topk", kp::bindings::moe_fused_topk, "gating_output"_a, "topk"_a,
               "renormalize"_a = true, "correction_bias"_a = pybind11::none(),
               "scoring_func"_a = "softmax",
               "moe_fused_topk(gating_output, topk, renormalize=True, correction_bias=None, "
               "scoring_func='softmax')\n--\n\n"
               "Returns (weights, ids) of each token's best experts, best first.");
  }
  if (kp::moe_compute_index) {
    module.def("moe_compute_index", kp::bindings::moe_compute_index, "expert_id"_a, "num_experts"_a,
               "moe_compute_index(expert_id, num_experts)\n--\n\n"
               "Returns (src_dst, dst_src, expert_sizes) of a stable sort by expert.");
  }
  if (kp::moe_combine_result) {
    module.def("moe_combine_result", kp::bindings::moe_combine_result, "gemm2"_a, "reduce_weight"_a,
               "N"_a, "topk"_a, "out"_a = pybind11::none(),
               "moe_combine_result(gemm2, reduce_weight, N, topk, out=None)\n--\n\n"
               "Returns each token's weighted sum of its topk rows of gemm2.");
  }
}
