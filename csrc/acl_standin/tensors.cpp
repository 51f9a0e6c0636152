// Tensors, lists and integer arrays. They describe memory and own none; a list owns its tensors.
#include "acl_standin/elements.h"

using namespace kp::acl;

int64_t Tensor::count() const {
  int64_t elements = 1;
  for (const int64_t size : shape) elements *= size;
  return elements;
}

void Tensor::measure() {
  int64_t elements = 1, last = 0;
  is_contiguous = true;
  for (size_t axis = shape.size(); axis-- > 0; elements *= shape[axis]) {
    is_contiguous &= shape[axis] == 1 || strides[axis] == elements;
    last += (shape[axis] - 1) * strides[axis];
  }
  span = elements ? (last + 1) * element_bytes(type) : 0;
}

namespace {

Shape shape_of(const int64_t* sizes, uint64_t axes) {
  require(sizes && axes <= 8, kBadArgument, "a shape is null, or has more than 8 axes");
  for (uint64_t axis = 0; axis < axes; ++axis) {
    require(sizes[axis] >= 0, kBadArgument, "a shape has a negative size");
  }
  return Shape(sizes, sizes + axes);
}

}  // namespace

aclTensor* aclCreateTensor(const int64_t* viewDims, uint64_t viewDimsNum, aclDataType dataType,
                           const int64_t* stride, int64_t offset, aclFormat format,
                           const int64_t* storageDims, uint64_t storageDimsNum, void* tensorData) {
  return entry_or_null(__func__, [&] {
    const Shape shape = shape_of(viewDims, viewDimsNum);
    Tensor tensor{dataType, format, shape, shape, nullptr};
    int64_t elements = 1, stored = element_bytes(dataType);
    for (size_t axis = viewDimsNum; axis-- > 0; elements *= shape[axis]) {
      tensor.strides[axis] = stride ? stride[axis] : elements;
      require(tensor.strides[axis] >= 0, kBadArgument, "a stride is negative");
    }
    tensor.measure();
    for (const int64_t size : shape_of(storageDims, storageDimsNum)) stored *= size;
    const int64_t end = offset * element_bytes(dataType) + tensor.span;
    require(elements == 0 || (offset >= 0 && end <= stored), kBadArgument,
            "the view reaches outside its storage: strides and offset count elements");
    require(reinterpret_cast<uintptr_t>(tensorData) % 32 == 0, kBadArgument,
            "tensorData is not aligned to 32 bytes");

    tensor.address = static_cast<const char*>(tensorData) + offset * element_bytes(dataType);
    return runtime().tensors.add<aclTensor>(tensor);
  });
}

aclnnStatus aclDestroyTensor(const aclTensor* tensor) {
  return entry(__func__, [&] {
    require(!runtime().tensors.at(tensor).is_in_list, kBadArgument,
            "the tensor belongs to a list, which destroys it");
    runtime().tensors.take(tensor);
  });
}

aclTensorList* aclCreateTensorList(const aclTensor* const* value, uint64_t size) {
  return entry_or_null(__func__, [&] {
    require(value, kNullArgument, "value is null");
    const std::vector members(value, value + size);
    for (const aclTensor* member : members) {
      require(!runtime().tensors.at(member).is_in_list, kBadArgument,
              "the tensor already belongs to a list, and both would destroy it");
    }
    for (const aclTensor* member : members) runtime().tensors.at(member).is_in_list = true;
    return runtime().lists.add<aclTensorList>(members);
  });
}

aclnnStatus aclDestroyTensorList(const aclTensorList* array) {
  return entry(__func__, [&] {
    for (const aclTensor* member : runtime().lists.take(array)) runtime().tensors.take(member);
  });
}

aclIntArray* aclCreateIntArray(const int64_t* value, uint64_t size) {
  return entry_or_null(__func__, [&] {
    require(value, kNullArgument, "value is null");
    return runtime().int_arrays.add<aclIntArray>(Shape(value, value + size));
  });
}

aclnnStatus aclDestroyIntArray(const aclIntArray* array) {
  return entry(__func__, [&] { runtime().int_arrays.take(array); });
}

aclScalar* aclCreateScalar(void* value, aclDataType dataType) {
  return entry_or_null(__func__, [&] {
    require(value, kNullArgument, "value is null");
    require(dataType == ACL_INT64, kBadArgument, "the stand-in has only int64 scalars");
    return runtime().scalars.add<aclScalar>(*static_cast<int64_t*>(value));
  });
}

aclnnStatus aclDestroyScalar(const aclScalar* scalar) {
  return entry(__func__, [&] { runtime().scalars.take(scalar); });
}
