#include "npu/tensor.h"

#include <utility>

#include "npu/operators.h"

namespace kp::npu {

aclDataType type_of(Float type) {
  if (type == Float::fp16) return ACL_FLOAT16;
  if (type == Float::bf16) return ACL_BF16;
  return type == Float::fp32 ? ACL_FLOAT : ACL_INT8;  // FP8 is only moved
}

int64_t bytes_of(aclDataType type) {
  if (type == ACL_INT64) return 8;
  if (type == ACL_FLOAT || type == ACL_INT32) return 4;
  return type == ACL_FLOAT16 || type == ACL_BF16 ? 2 : 1;
}

int64_t Tensor::count() const {
  int64_t elements = 1;
  for (const int64_t size : shape) elements *= size;
  return elements;
}

bool Tensor::is_dense() const {
  int64_t step = 1;
  for (size_t axis = shape.size(); axis-- > 0; step *= shape[axis]) {
    if (shape[axis] > 1 && strides[axis] != step) return false;
  }
  return reinterpret_cast<uintptr_t>(data) % kAlignment == 0;
}

Tensor Tensor::slice(int axis, int64_t first, int64_t count) const {
  Tensor part = *this;
  part.data += first * strides[axis] * bytes_of(type);
  part.shape[axis] = count;
  return part;
}

Tensor Tensor::transposed(int one, int other) const {
  Tensor view = *this;
  std::swap(view.shape[one], view.shape[other]);
  std::swap(view.strides[one], view.strides[other]);
  return view;
}

Tensor Tensor::reshaped(const Integers& sizes) const { return row_major(data, type, sizes); }

Tensor row_major(const void* data, aclDataType type, const Integers& shape) {
  Tensor view{static_cast<char*>(const_cast<void*>(data)), type, shape, shape};
  int64_t step = 1;
  for (size_t axis = shape.size(); axis-- > 0; step *= shape[axis]) view.strides[axis] = step;
  return view;
}

Tensor strided(const void* data, aclDataType type, const Integers& shape, Integers byte_strides) {
  Tensor view = row_major(data, type, shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1) view.strides[axis] = byte_strides[axis] / bytes_of(type);
  }
  return view;
}

static Tensor behind(const Rows& rows, aclDataType type, Integers shape, Integers byte_strides) {
  for (int axis = 0; axis < rows.axes; ++axis) {
    shape.insert(shape.begin(), rows.size[axis]);
    byte_strides.insert(byte_strides.begin(), rows.stride[axis]);
  }
  return strided(rows.data, type, shape, byte_strides);
}

Tensor tensor_of(const Rows& rows, aclDataType type, int64_t width) {
  return behind(rows, type, {width}, {bytes_of(type)});
}

Tensor tensor_of(const Heads& heads, aclDataType type, int64_t width) {
  return behind(heads.tokens, type, {heads.count, width}, {heads.stride, bytes_of(type)});
}

Tensor tensor_of(const AnyRows& any, int64_t width) {
  return tensor_of(any.rows, type_of(any.type), width);
}

Tensor tensor_of(const AnyRow& row, int64_t width) {
  return row_major(row.data, type_of(row.type), {width});
}

Tensor tensor_of(const Indices& indices) {
  return behind(indices.elements, indices.is_64_bit ? ACL_INT64 : ACL_INT32, {}, {});
}

}  // namespace kp::npu
