#include "bindings/launch.h"
#include "bindings/module.h"
#include "ops/moe_combine/params.h"

namespace kp::bindings::moe_combine {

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
  const Result result(gemm2, "out", {tokens, width}, gemm2.type, out_);
  const Array& out = result.array;
  out.expect_output({&gemm2, &weights});
  const Writes writes({&out}, {&gemm2, &weights});
  if (out.count() > 0) {
    launch(kp::moe_combine_result,
           {dtype, weight_dtype, tokens, topk, width, out.rows(), gemm2.rows(),
            weights.rows(weights.ndim)},
           gemm2);
  }
  return result.object;
}

void add_to_xllm_moe(py::module_& module) {
  if (!kp::moe_combine_result) return;
  define(module, "moe_combine_result", moe_combine_result,
         "Returns each token's weighted sum of its topk rows of gemm2.", "gemm2"_a,
         "reduce_weight"_a, "N"_a, "topk"_a, "out"_a = py::none());
}

}  // namespace kp::bindings::moe_combine
