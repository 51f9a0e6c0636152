#include "bindings/array.h"

#include <algorithm>

#include "bindings/module.h"

namespace kp {
namespace {

bool lies_in(Memory memory, int32_t device_type) {
  switch (memory) {
    case Memory::cuda:
      return device_type == dlpack::kCuda || device_type == dlpack::kCudaManaged;
    case Memory::rocm:
      return device_type == dlpack::kRocm;
    case Memory::npu:
      return device_type == dlpack::kExtension;
    case Memory::host:
      break;
  }
  return device_type == dlpack::kCpu || device_type == dlpack::kCudaHost ||
         device_type == dlpack::kRocmHost;
}

std::string describe(dlpack::Device device) {
  const std::string id = ":" + std::to_string(device.id);
  if (lies_in(Memory::host, device.type)) return "cpu";
  if (lies_in(Memory::cuda, device.type)) return "cuda" + id;
  if (lies_in(Memory::rocm, device.type)) return "rocm" + id;
  if (lies_in(Memory::npu, device.type)) return "npu" + id;
  return "DLPack device " + std::to_string(device.type) + id;
}

std::string describe_strides(const Array& array) {
  Shape strides(array.strides, array.strides + array.ndim);
  for (int64_t& stride : strides) stride /= array.element_bytes;
  return "strides " + kp::describe(strides);
}

}  // namespace

std::string describe(const Shape& shape) {
  std::string text;
  for (const int64_t size : shape) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return "[" + text + "]";
}

Array::Array(const Argument& argument, Inner inner) : Argument(argument) {
  import_array(*this, *this);
  if (!lies_in(this_backend().memory, device.type)) {
    value_error("is on " + describe(device),
                std::string("memory of the ") + this_backend().name + " back end");
  }
  if (count() == 0) return;

  if (!data) type_error("has no memory of its own", "a dense array");
  auto address_bits = reinterpret_cast<intptr_t>(data);
  for (int axis = 0; axis < ndim; ++axis) address_bits |= shape[axis] > 1 ? strides[axis] : 0;
  if (address_bits & (element_bytes - 1)) {
    value_error("is misaligned", "every element at a multiple of " + std::to_string(element_bytes));
  }
  if (inner == Inner::contiguous && ndim > 0 && !has_contiguous_axis(-1)) {
    value_error("has " + describe_strides(*this), "stride 1 on its last axis");
  }
}

bool Array::has_contiguous_axis(int axis) const {
  return size(axis) == 1 || stride(axis) == element_bytes || count() == 0;
}

Float Array::float_type() const {
  if (type == kBfloat16) return Float::bf16;
  if (type == kFloat16) return Float::fp16;
  if (type == kFloat32) return Float::fp32;
  type_error("has dtype " + type.name(), "float32, float16 or bfloat16");
}

void Array::expect_type(ElementType expected) const {
  if (type != expected) type_error("has dtype " + type.name(), expected.name());
}

void Array::expect_type_of(const Array& other) const {
  if (type != other.type) {
    type_error("has dtype " + type.name(), other.type.name() + " like " + other.name);
  }
}

void Array::wrong_shape(const std::string& expected) const {
  value_error("has shape " + describe(leading_shape(ndim)), expected);
}

void Array::expect_ndim(int least, int most, const char* expected) const {
  if (ndim < least || ndim > most) wrong_shape(expected);
}

void Array::expect_shape(std::initializer_list<int64_t> expected) const {
  if (!std::equal(shape, shape + ndim, expected.begin(), expected.end())) {
    wrong_shape(describe(Shape(expected)));
  }
}

void Array::expect_shape(const Shape& expected) const {
  if (!std::equal(shape, shape + ndim, expected.begin(), expected.end())) {
    wrong_shape(describe(expected));
  }
}

void Array::expect_shape_of(const Array& other) const {
  if (ndim != other.ndim || !shares_leading_shape(other, ndim)) {
    wrong_shape(describe(other.leading_shape(other.ndim)) + " like " + other.name);
  }
}

void Array::expect_rows_of(const Array& other, int64_t width) const {
  if (ndim == other.ndim && shares_leading_shape(other, ndim - 1) && size(-1) == width) return;
  Shape expected = other.leading_shape(other.ndim - 1);
  expected.push_back(width);
  wrong_shape(describe(expected));
}

bool Array::shares_leading_shape(const Array& other, int axes) const {
  return ndim >= axes && other.ndim >= axes && std::equal(shape, shape + axes, other.shape);
}

void Array::expect_output(std::initializer_list<const Array*> others) const {
  if (is_lazy) {
    value_error("is a lazily negated or all-zero tensor", "one whose memory holds its values");
  }
  if (read_only) value_error("is read-only", "a writable array");
  if (overlaps_itself(*this)) {
    value_error("overlaps itself, with " + describe_strides(*this), "an address for each element");
  }
  for (const Array* other : others) {
    if (!other) continue;
    other->expect_on_device_of(*this);
    if (overlap(*this, *other)) value_error(std::string("overlaps ") + other->name, "no overlap");
  }
}

void Array::expect_on_device_of(const Array& other) const {
  if (this_backend().memory != Memory::host && device.id != other.device.id) {
    value_error("is on " + describe(device), describe(other.device) + " like " + other.name);
  }
}

void Array::expect_on_its_device(std::initializer_list<const Array*> others) const {
  for (const Array* other : others) {
    if (other) other->expect_on_device_of(*this);
  }
}

AnyRow Array::vector_of(int64_t length) const {
  const AnyRow row{float_type(), data};
  expect_shape({length});
  return row;
}

float* Array::one_float() const {
  expect_type(kFloat32);
  if (count() != 1) wrong_shape("one element");
  return as<float>();
}

Rows Array::rows(int leading_axes) const {
  Rows merged{data, 0, {1}, {0}};
  for (int axis = leading_axes - 1; axis >= 0 && count(leading_axes) > 1; --axis) {
    if (shape[axis] == 1) continue;
    const int last = merged.axes - 1;
    if (last >= 0 && strides[axis] == merged.stride[last] * merged.size[last]) {
      merged.size[last] *= shape[axis];
      continue;
    }
    if (merged.axes == Rows::kMaxAxes) {
      value_error("has " + describe_strides(*this), "at most 8 leading axes that do not merge");
    }
    merged.size[merged.axes] = shape[axis];
    merged.stride[merged.axes++] = strides[axis];
  }
  merged.axes = std::max(merged.axes, 1);
  return merged;
}

Indices Array::indices() const {
  if (type != kInt32 && type != kInt64) type_error("has dtype " + type.name(), "int32 or int64");
  return {rows(ndim), type == kInt64};
}

int64_t check_halving(const Array& out, const Array& input) {
  input.float_type();
  out.expect_type_of(input);
  if (input.ndim == 0 || input.size(-1) % 2 != 0) input.wrong_shape("[..., 2 * d]");
  out.expect_rows_of(input, input.size(-1) / 2);
  out.expect_output({&input});
  return out.size(-1);
}

Elementwise check_elementwise(const Array& out, const Array& input) {
  const Float dtype = input.float_type();
  out.expect_type_of(input);
  input.expect_ndim(1, Layout::kMaxDims, "[..., width]");
  out.expect_shape_of(input);
  out.expect_output({same_elements(out, input) ? nullptr : &input});
  if (input.count() == 0) return {dtype, 0, 0, {}, {}};

  const int64_t width = input.size(-1);
  const Rows to = out.rows(), from = input.rows();
  const auto is_end_to_end = [&](const Rows& rows) {
    return rows.axes == 1 && rows.stride[0] == width * input.element_bytes;
  };
  if (is_end_to_end(to) && is_end_to_end(from)) return {dtype, 1, input.count(), to, from};
  return {dtype, input.count(input.ndim - 1), width, to, from};
}

}  // namespace kp
