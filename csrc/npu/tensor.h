// A strided view of device memory, in the terms that aclnn takes.
#pragma once

#include <acl/acl.h>

#include <vector>

#include "core/any_row.h"

namespace kp::npu {

using Integers = std::vector<int64_t>;

aclDataType type_of(Float);
int64_t bytes_of(aclDataType);

struct Tensor {
  char* data = nullptr;  // null for an optional argument that is left out
  aclDataType type = ACL_FLOAT;
  Integers shape = {}, strides = {};  // strides count elements

  int64_t count() const;
  bool is_dense() const;  // row-major, from an address that an operator can take

  Tensor slice(int axis, int64_t first, int64_t count) const;
  Tensor transposed(int one, int other) const;
  Tensor reshaped(const Integers& shape) const;  // of one that is row-major
};

Tensor row_major(const void* data, aclDataType, const Integers& shape);
Tensor strided(const void* data, aclDataType, const Integers& shape, Integers byte_strides);

// The leading axes are those that the view kept apart, so only their product is known.
Tensor tensor_of(const Rows&, aclDataType, int64_t width);
Tensor tensor_of(const Heads&, aclDataType, int64_t width);
Tensor tensor_of(const AnyRows&, int64_t width);
Tensor tensor_of(const AnyRow&, int64_t width);
Tensor tensor_of(const Indices&);

}  // namespace kp::npu
