#include <cfloat>

#include "bindings/launch.h"
#include "bindings/module.h"
#include "ops/quantise/params.h"

namespace kp::bindings::quantise {

using Scale = QuantiseParams::Scale;

QuantiseParams describe_rows(Scale kind, const Array& out, const Array& input, const Array& scale) {
  input.float_type();
  input.expect_ndim(1, Layout::kMaxDims, "[..., width]");
  out.expect_type(kFloat8);
  out.expect_shape_of(input);
  scale.expect_type(kFloat32);
  out.expect_output({&input, &scale});
  if (kind != Scale::given) scale.expect_output({&input});

  QuantiseParams p{};
  p.op = input.op, p.kind = kind;
  p.rows = input.count(input.ndim - 1), p.groups = 1, p.width = input.size(-1);
  p.out = out.any_rows(), p.input = input.any_rows();
  p.scales = scale.rows(scale.ndim);
  return p;
}

void by_one_scale(Scale kind, const Array& out, const Array& input, const Array& scale) {
  QuantiseParams p = describe_rows(kind, out, input, scale);
  scale.one_float();
  p.least_scale = 1e-12f;
  const bool is_given = kind == Scale::given;
  const Writes writes({&out, is_given ? nullptr : &scale}, {&input, is_given ? &scale : nullptr});
  if (input.count() > 0 || !is_given) launch(kp::quantise, p, input, quantise_scratch_bytes);
}

void static_scaled_fp8_quant(py::handle out, py::handle input, py::handle scale) {
  constexpr const char* op = "static_scaled_fp8_quant";
  by_one_scale(Scale::given, Array({op, "out", out}), Array({op, "input", input}),
               Array({op, "scale", scale}));
}

py::tuple fp8_scaled_quantize(py::handle input_, py::handle output, py::handle scale) {
  constexpr const char* op = "fp8_scaled_quantize";
  const Array input({op, "input", input_});
  const Result out(input, "output", input.leading_shape(input.ndim), kFloat8, output);
  if (!scale.is_none()) {
    by_one_scale(Scale::given, out.array, input, Array({op, "scale", scale}));
    return py::make_tuple(out.object, scale);
  }
  const Result found(input, "scale", {1}, kFloat32);
  by_one_scale(Scale::of_tensor, out.array, input, found.array);
  return py::make_tuple(out.object, found.object);
}

void dynamic_per_token_scaled_fp8_quant(py::handle out_, py::handle input_, py::handle scale_,
                                        py::handle scale_ub) {
  constexpr const char* op = "dynamic_per_token_scaled_fp8_quant";
  const Array out({op, "out", out_}), input({op, "input", input_}),
      scale({op, "scale", scale_}, Inner::any_stride);
  const OptionalArray most({op, "scale_ub", scale_ub});
  QuantiseParams p = describe_rows(Scale::of_group, out, input, scale);
  if (scale.count() != p.rows) scale.wrong_shape(describe({p.rows, 1}) + ", one for each row");
  p.least_scale = 1 / (kMostFp8 * 512);
  p.most_size = most ? most->one_float() : nullptr;
  out.expect_output({most}), scale.expect_output({most});
  const Writes writes({&out, &scale}, {&input, most});
  if (p.rows > 0) launch(kp::quantise, p, input);
}

py::tuple per_token_group_quant_fp8(py::handle x_, py::handle group_size, py::handle eps,
                                    py::handle dtype, py::handle column_major_scales,
                                    py::handle use_ue8m0) {
  constexpr const char* op = "per_token_group_quant_fp8";
  const Array x({op, "x", x_});
  const int64_t width = Argument{op, "group_size", group_size}.integer(1);
  const float least_size = Argument{op, "eps", eps}.positive_float();
  if (!dtype.is_none()) Argument{op, "dtype", dtype}.dtype({kFloat8});
  const bool by_column = Argument{op, "column_major_scales", column_major_scales}.boolean();
  if (by_column) x.expect_ndim(2, 2, "[tokens, width], as the scales are column-major");
  if (x.ndim == 0 || x.size(-1) % width) {
    x.wrong_shape("[..., width] with a multiple of group_size, " + std::to_string(width));
  }

  Shape shape = x.leading_shape(x.ndim);
  const Result out(x, "result", shape, kFloat8);
  const int64_t groups = shape.back() /= width;
  const py::object of_scales = by_column ? transposed(new_array(x, x, {groups, shape[0]}, kFloat32))
                                         : new_array(x, x, shape, kFloat32);
  const Array scales({op, "scales", of_scales}, Inner::any_stride);
  QuantiseParams p = describe_rows(Scale::of_group, out.array, x, scales);
  p.groups = groups, p.width = width;
  p.scales = scales.rows(), p.scale_stride = scales.stride(-1);
  p.least_size = least_size, p.least_scale = FLT_MIN;
  p.is_power_of_two = Argument{op, "use_ue8m0", use_ue8m0}.boolean();
  const Writes writes({&out.array, &scales}, {&x});
  if (x.count() > 0) launch(kp::quantise, p, x);
  return py::make_tuple(out.object, of_scales);
}

void add_to_xllm_quant(py::module_& module) {
  if (!kp::quantise) return;
  const auto none = py::none();
  define(module, "static_scaled_fp8_quant", static_scaled_fp8_quant, "out = input / scale, in FP8.",
         "out"_a, "input"_a, "scale"_a);
  define(module, "fp8_scaled_quantize", fp8_scaled_quantize,
         "Returns (output, scale). Without a scale, it finds the tensor's.", "input"_a,
         "output"_a = none, "scale"_a = none);
  define(module, "dynamic_per_token_scaled_fp8_quant", dynamic_per_token_scaled_fp8_quant,
         "Writes each row's scale, and the row over it in FP8.", "out"_a, "input"_a, "scale"_a,
         "scale_ub"_a = none);
  define(module, "per_token_group_quant_fp8", per_token_group_quant_fp8,
         "Returns x in FP8, and a scale for each group of a row.", "x"_a, "group_size"_a,
         "eps"_a = 1e-10, "dtype"_a = none, "column_major_scales"_a = false, "use_ue8m0"_a = false);
}

}  // namespace kp::bindings::quantise
