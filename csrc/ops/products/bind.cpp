#include <limits>

#include "bindings/array_list.h"
#include "bindings/launch.h"
#include "bindings/module.h"
#include "ops/products/experts.h"

namespace kp::bindings::products {

// `scales` has `axes` of groups, and then none, one or two: for rows, and for blocks of k.
BlockScales scales_of(const Array& scales, int axes, int64_t groups, int64_t rows, int64_t k,
                      int row_shift) {
  scales.expect_type(kFloat32);
  const int64_t blocks = ceil_div(k, kScaledBlock), row_blocks = ceil_div(rows, 1 << row_shift);
  const auto step = [&](int axis) { return scales.size(axis) > 1 ? scales.stride(axis) / 4 : 0; };
  const int own = scales.ndim - axes;
  if (own >= 0 && own <= 2 && (axes == 0 || scales.size(0) == groups)) {
    const int64_t along = own > 0 ? scales.size(axes) : 1, across = own > 1 ? scales.size(-1) : 1;
    const BlockScales found{scales.as<float>(), along == rows ? 0 : row_shift, axes ? step(0) : 0,
                            own > 0 ? step(axes) : 0, own > 1 ? step(-1) : 0};
    if (across == 1 && (along == 1 || along == rows)) return found;
    if (own == 2 && across == blocks && (along == row_blocks || along == rows)) return found;
  }
  const std::string first = axes ? "[" + std::to_string(groups) + ", " : "[";
  scales.wrong_shape(first + "1], " + first + std::to_string(rows) + "] or " + first +
                     std::to_string(row_blocks) + ", " + std::to_string(blocks) + "]");
}

void read_mxfp4(Weights& w, const Array& b, const Array& scales, int64_t k) {
  const int64_t blocks = k / kMxBlock;
  const bool is_blocked = b.ndim == 4 && b.size(2) == blocks && b.size(3) == kMxBlock / 2 &&
                          (blocks <= 1 || b.stride(2) == kMxBlock / 2);
  if (k % kMxBlock || !(is_blocked || (b.ndim == 3 && b.size(2) == k / 2))) {
    b.wrong_shape(
        "MXFP4 as [experts, rows, k / 2] or dense [experts, rows, k / 32, 16], where k, " +
        std::to_string(k) + ", is a multiple of 32");
  }
  scales.expect_type(kUInt8);
  scales.expect_shape({b.size(0), b.size(1), blocks});
  if (!scales.has_contiguous_axis(-1))
    scales.value_error("is strided", "stride 1 on its last axis");
  w.exponents = scales.as<uint8_t>();
  w.exponents_group = scales.stride(0), w.exponents_row = scales.stride(1);
}

// `b` is [groups, rows, k], for a product with `a`, whose rows have k elements.
Weights weights_of(const Array& b, const Array* scales, const Array* bias, const Array& a,
                   int64_t k) {
  const bool is_mxfp4 = b.type == kUInt8, is_fp8 = b.type == kFloat8;
  b.expect_ndim(3, 3 + is_mxfp4, "[experts, rows, k]");
  if (!is_fp8 && (!is_mxfp4 || a.type == kFloat8)) b.expect_type_of(a);
  if (is_mxfp4 && a.type == kFloat16) {
    a.type_error("has dtype float16", "bfloat16 or float32, which have the range of MXFP4");
  }
  if ((is_mxfp4 || is_fp8) != (scales != nullptr)) {
    b.value_error("is " + b.type.name() + (scales ? " with scales" : " without scales"),
                  "scales for FP8 and for MXFP4 bytes, and only for those");
  }
  Weights w{};
  w.data = b.data, w.group = b.stride(0), w.row = b.stride(1);
  if (is_mxfp4) {
    read_mxfp4(w, b, *scales, k);
  } else {
    w.type = b.stored_type();
    if (b.size(2) != k) {
      b.wrong_shape("[experts, columns of the result, " + std::to_string(k) + "], as in a Linear");
    }
    if (scales) w.scales = scales_of(*scales, 1, b.size(0), b.size(1), k, 7);
  }
  if (bias) {
    bias->expect_shape({b.size(0), b.size(1)});
    w.bias = {bias->float_type(), bias->data}, w.bias_group = bias->stride(0);
  }
  return w;
}

GroupGemmParams product_of(const Array& a, int64_t n, int64_t groups) {
  GroupGemmParams p{};
  p.op = a.op, p.m = a.size(0), p.n = n, p.k = a.size(1), p.groups = groups;
  if (p.m > INT32_MAX) a.wrong_shape("fewer than 2^31 rows");
  p.a = a.any_rows();
  return p;
}

void group_gemm(py::handle a_, py::handle b_, py::handle token_count, py::handle output,
                py::handle a_scale_, py::handle b_scale_, py::handle bias_) {
  constexpr const char* op = "group_gemm";
  const Array a({op, "a", a_}), b({op, "b", b_}), counts({op, "token_count", token_count}),
      out({op, "output", output});
  const OptionalArray a_scale({op, "a_scale", a_scale_}, Inner::any_stride),
      b_scale({op, "b_scale", b_scale_}, Inner::any_stride), bias({op, "bias", bias_});
  a.stored_type();
  a.expect_ndim(2, 2, "[rows, k]");
  const Weights weights = weights_of(b, b_scale, bias, a, a.size(1));
  GroupGemmParams p = product_of(a, b.size(1), b.size(0));
  p.b = weights;
  if ((a.type == kFloat8) != (a_scale != nullptr)) {
    a.value_error("is " + a.type.name() + (a_scale ? " with a_scale" : " without a_scale"),
                  "scales for FP8, and only for that");
  }
  if (a_scale) p.a_scales = scales_of(*a_scale, 0, 1, p.m, p.k, 0);
  if (!a_scale) out.expect_type_of(a);
  p.counts = counts.indices();
  counts.expect_shape({p.groups});
  out.expect_shape({p.m, p.n});
  p.out = {out.float_type(), out.rows()};
  out.expect_output({&a, &b, &counts, a_scale, b_scale, bias});
  const Writes writes({&out}, {&a, &b, a_scale, b_scale, bias});
  if (out.count() > 0 && p.groups > 0) launch(kp::group_gemm, p, out, group_gemm_scratch_bytes);
}

py::object fp8_scaled_matmul(py::handle a_, py::handle b_, py::handle a_scale_, py::handle b_scale_,
                             py::handle output_dtype, py::handle bias_, py::handle out_) {
  constexpr const char* op = "fp8_scaled_matmul";
  const Array a({op, "a", a_}), b({op, "b", b_}),
      a_scale({op, "a_scale", a_scale_}, Inner::any_stride),
      b_scale({op, "b_scale", b_scale_}, Inner::any_stride);
  const OptionalArray bias({op, "bias", bias_});
  const ElementType type =
      Argument{op, "output_dtype", output_dtype}.dtype({kBfloat16, kFloat16, kFloat32});
  a.expect_type(kFloat8), b.expect_type(kFloat8);
  a.expect_ndim(2, 2, "[m, k]"), b.expect_ndim(2, 2, "[n, k]");
  GroupGemmParams p = product_of(a, b.size(0), 1);
  b.expect_shape({p.n, p.k});
  p.a_scales = scales_of(a_scale, 0, 1, p.m, p.k, 0);
  p.b.type = Float::fp8, p.b.data = b.data, p.b.row = b.stride(0);
  p.b.scales = scales_of(b_scale, 0, 1, p.n, p.k, 7), p.b.bias = bias.vector_of(p.n);
  const Result out(a, "out", {p.m, p.n}, type, out_);
  p.out = out.array.any_rows();
  out.array.expect_output({&a, &b, &a_scale, &b_scale, bias});
  const Writes writes({&out.array}, {&a, &b, &a_scale, &b_scale, bias});
  if (out.array.count() > 0) launch(kp::group_gemm, p, a, group_gemm_scratch_bytes);
  return out.object;
}

enum class RowOrder { gate_up, up_gate, interleaved };

struct Experts {
  const Array &out, &input, &ids, &weights, &w1, &w2;
  const Array *w1_scale, *w2_scale, *w1_bias, *w2_bias;
  const Array *alphas = nullptr, *betas = nullptr, *limits = nullptr;
};

// This rank has the experts of w1, from `first` on, of `total`.
void apply_experts(const Experts& e, Gating gating, RowOrder order, int64_t first, int64_t total) {
  const Array& input = e.input;
  const int64_t tokens = input.size(0), hidden = input.size(1), groups = e.w1.size(0);
  if (e.ids.ndim != 2 || e.ids.size(0) != tokens || e.ids.count() > INT32_MAX) {
    e.ids.wrong_shape("[" + std::to_string(tokens) + ", topk] with fewer than 2^31 entries");
  }
  e.weights.expect_shape_of(e.ids);
  if (e.w1.size(1) % 2) e.w1.wrong_shape("[experts, 2 * width, hidden]");
  const int64_t width = e.w1.size(1) / 2, topk = e.ids.size(1);

  ExpertsParams p{};
  p.sort = {static_cast<int32_t>(tokens * topk),
            static_cast<int32_t>(total),
            e.ids.indices(),
            nullptr,
            nullptr,
            nullptr,
            input.op,
            e.ids.name};
  p.up = product_of(input, width, groups);
  p.up.m = p.sort.entries, p.up.first_group = first, p.up.topk = topk;
  p.down = p.up;
  p.up.b = weights_of(e.w1, e.w1_scale, e.w1_bias, input, hidden);
  if (e.w2.ndim < 3 || e.w2.size(0) != groups || e.w2.size(1) != hidden) {
    e.w2.wrong_shape(describe({groups, hidden, width}) + ", that is [experts, hidden, width]");
  }
  p.down.b = weights_of(e.w2, e.w2_scale, e.w2_bias, input, width);
  p.down.n = hidden, p.down.k = width;
  gating.step = order == RowOrder::interleaved ? 2 : 1;
  gating.first_gate = order == RowOrder::up_gate ? width : 0;
  gating.first_up = order == RowOrder::gate_up ? width : order == RowOrder::interleaved;
  p.up.gating = gating;
  p.sum = {tokens,
           topk,
           hidden,
           first,
           first + groups,
           {e.out.float_type(), e.out.rows()},
           {e.weights.float_type(), e.weights.rows()},
           {},
           p.sort.ids,
           nullptr};

  e.out.expect_shape_of(input);
  e.out.expect_output({&input, &e.ids, &e.weights, &e.w1, &e.w2, e.w1_scale, e.w2_scale, e.w1_bias,
                       e.w2_bias, e.alphas, e.betas, e.limits});
  const Writes writes({&e.out}, {&input, &e.weights, &e.w1, &e.w2, e.w1_scale, e.w2_scale,
                                 e.w1_bias, e.w2_bias, e.alphas, e.betas, e.limits});
  if (e.out.count() > 0) launch(run_experts, p, input, experts_scratch_bytes);
}

void check_input(const Array& input, const Array& w1) {
  input.float_type();
  input.expect_ndim(2, 2, "[tokens, hidden]");
  w1.expect_ndim(3, 4, "[experts, 2 * width, hidden]");
  if (w1.size(0) < 1 || w1.size(0) > INT32_MAX) w1.wrong_shape("from 1 to 2^31 - 1 experts");
}

void fused_experts(py::handle out_, py::handle input_, py::handle ids, py::handle weights,
                   py::handle w1_, py::handle w2, py::handle w1_scale, py::handle w2_scale,
                   py::handle w1_bias, py::handle w2_bias, py::handle activation, py::handle layout,
                   py::handle alpha, py::handle limit, py::handle first_expert,
                   py::handle num_experts) {
  constexpr const char* op = "fused_experts";
  const Array out({op, "out", out_}), input({op, "input", input_}), w1({op, "w1", w1_});
  check_input(input, w1);
  out.expect_type_of(input);
  const int kind =
      Argument{op, "activation", activation}.choice({"silu", "gelu", "gelu_tanh", "swigluoai"});
  Gating gating{};
  gating.kind = kind == 3 ? Gating::Kind::clamped : Gating::Kind::plain;
  gating.activation = Activation{kind % 3};
  gating.clamped = {Argument{op, "alpha", alpha}.finite_float(),
                    Argument{op, "limit", limit}.positive_float(), 1};
  const RowOrder order{
      Argument{op, "layout", layout}.choice({"gate_up", "up_gate", "interleaved"})};
  const int64_t total = num_experts.is_none() ? w1.size(0)
                                              : Argument{op, "num_experts", num_experts}.integer(
                                                    w1.size(0), INT32_MAX);
  const Argument first{op, "first_expert", first_expert};
  if (num_experts.is_none() && first.integer(0) > 0) {
    first.value_error("is above 0", "num_experts to be given with it");
  }
  apply_experts(
      {out, input, Array({op, "topk_ids", ids}), Array({op, "topk_weights", weights}), w1,
       Array({op, "w2", w2}), OptionalArray({op, "w1_scale", w1_scale}, Inner::any_stride),
       OptionalArray({op, "w2_scale", w2_scale}, Inner::any_stride),
       OptionalArray({op, "w1_bias", w1_bias}), OptionalArray({op, "w2_bias", w2_bias})},
      gating, order, first.integer(0, total - w1.size(0)), total);
}

py::object cutlass_fused_moe(py::handle input_, py::handle ids, py::handle weights, py::handle fc1_,
                             py::handle fc2, py::handle output_dtype, py::handle quant_scales,
                             py::handle tp_size, py::handle tp_rank, py::handle ep_size,
                             py::handle ep_rank, py::handle cluster_size, py::handle cluster_rank,
                             py::handle fc1_biases, py::handle fc2_biases, py::handle input_sf,
                             py::handle swiglu_alpha, py::handle swiglu_beta,
                             py::handle swiglu_limit, py::handle output) {
  constexpr const char* op = "cutlass_fused_moe";
  const Array input({op, "input", input_}), fc1({op, "fc1_expert_weights", fc1_});
  const OptionalArray fc2_bias({op, "fc2_expert_biases", fc2_biases});
  check_input(input, fc1);
  const auto rank_among = [](const Argument& rank, int64_t size) {
    return rank.integer(0, size - 1);
  };
  const int64_t groups = fc1.size(0);
  const int64_t ranks = Argument{op, "ep_size", ep_size}.integer(1, INT32_MAX / groups);
  const int64_t first = rank_among({op, "ep_rank", ep_rank}, ranks) * groups;
  const bool adds_bias =
      rank_among({op, "tp_rank", tp_rank}, Argument{op, "tp_size", tp_size}.integer(1)) == 0;
  rank_among({op, "cluster_rank", cluster_rank},
             Argument{op, "cluster_size", cluster_size}.integer(1, 1));
  ArrayList scales;
  const Argument listed{op, "quant_scales", quant_scales};
  const size_t count = scales.append(listed);
  if (count != 0 && count != 2) {
    listed.value_error("has " + std::to_string(count) + " arrays", "none, or those of fc1 and fc2");
  }
  if (!input_sf.is_none()) {
    Argument{op, "input_sf", input_sf}.value_error("is given", "None, as tokens are not quantised");
  }
  const Result out(
      input, "output", input.leading_shape(2),
      Argument{op, "output_dtype", output_dtype}.dtype({kBfloat16, kFloat16, kFloat32}), output);
  const OptionalArray alphas({op, "swiglu_alpha", swiglu_alpha}),
      betas({op, "swiglu_beta", swiglu_beta}), limits({op, "swiglu_limit", swiglu_limit});
  const auto of_experts = [&](const Array* given) -> const float* {
    if (!given) return nullptr;
    given->expect_type(kFloat32), given->expect_shape({groups});
    return given->as<float>();
  };
  Gating gating{};
  gating.kind = alphas || betas || limits ? Gating::Kind::clamped : Gating::Kind::plain;
  gating.activation = Activation::silu;
  gating.clamped = {1, std::numeric_limits<float>::infinity(), 0};
  gating.alphas = of_experts(alphas), gating.offsets = of_experts(betas);
  gating.limits = of_experts(limits);
  apply_experts(
      {out.array, input, Array({op, "token_selected_experts", ids}),
       Array({op, "token_final_scales", weights}), fc1, Array({op, "fc2_expert_weights", fc2}),
       count ? &scales.arrays()[0] : nullptr, count ? &scales.arrays()[1] : nullptr,
       OptionalArray({op, "fc1_expert_biases", fc1_biases}),
       adds_bias ? static_cast<const Array*>(fc2_bias) : nullptr, alphas, betas, limits},
      gating, RowOrder::up_gate, first, ranks * groups);
  return out.object;
}

void add_to_xllm_moe(py::module_& module) {
  if (!kp::group_gemm) return;
  const auto none = py::none();
  define(module, "group_gemm", group_gemm, "Multiplies runs of a's rows by their experts' b.",
         "a"_a, "b"_a, "token_count"_a, "output"_a, "a_scale"_a = none, "b_scale"_a = none,
         "bias"_a = none);
  define(module, "fp8_scaled_matmul", fp8_scaled_matmul, "Returns a b^T, for FP8 with its scales.",
         "a"_a, "b"_a, "a_scale"_a, "b_scale"_a, "output_dtype"_a, "bias"_a = none, "out"_a = none);
  if (!kp::sum_experts || !kp::moe_compute_index) return;
  define(module, "fused_experts", fused_experts, "Writes each token's weighted sum of its experts.",
         "out"_a, "input"_a, "topk_ids"_a, "topk_weights"_a, "w1"_a, "w2"_a, "w1_scale"_a = none,
         "w2_scale"_a = none, "w1_bias"_a = none, "w2_bias"_a = none, "activation"_a = "silu",
         "layout"_a = "gate_up", "alpha"_a = 1.702, "limit"_a = 7.0, "first_expert"_a = 0,
         "num_experts"_a = none);
  define(module, "cutlass_fused_moe", cutlass_fused_moe,
         "Returns each token's weighted sum of its experts. fc1 is up, then gate.", "input"_a,
         "token_selected_experts"_a, "token_final_scales"_a, "fc1_expert_weights"_a,
         "fc2_expert_weights"_a, "output_dtype"_a, "quant_scales"_a, "tp_size"_a = 1,
         "tp_rank"_a = 0, "ep_size"_a = 1, "ep_rank"_a = 0, "cluster_size"_a = 1,
         "cluster_rank"_a = 0, "fc1_expert_biases"_a = none, "fc2_expert_biases"_a = none,
         "input_sf"_a = none, "swiglu_alpha"_a = none, "swiglu_beta"_a = none,
         "swiglu_limit"_a = none, "output"_a = none);
}

}  // namespace kp::bindings::products
