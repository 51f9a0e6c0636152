// Tensors, lists and integer arrays. They describe memory and own none; a list owns its tensors.
#include "acl_standin/runtime.h"

using namespace kp::acl;

namespace {

int64_t element_bytes(aclDataType type) {
  if (type == ACL_FLOAT) return 4;
  if (type == ACL_FLOAT16 || type == ACL_BF16) return 2;
  require(type == ACL_INT8 || type == ACL_UINT8 || type == ACL_BOOL, kBadArgument,
          "the stand-in lacks the data type " + std::to_string(type));
  return 1;
}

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
    Tensor tensor{dataType, format, shape_of(viewDims, viewDimsNum), true, nullptr, 0};
    int64_t elements = 1, last = 0, stored = 1;
    for (size_t axis = viewDimsNum; axis-- > 0; elements *= viewDims[axis]) {
      const int64_t step = stride ? stride[axis] : elements;
      tensor.is_contiguous &= viewDims[axis] == 1 || step == elements;
      last += (viewDims[axis] - 1) * step;
    }
    for (const int64_t size : shape_of(storageDims, storageDimsNum)) stored *= size;
    require(elements == 0 || (offset >= 0 && offset + last < stored), kBadArgument,
            "the view reaches outside its storage: strides and offset count elements");
    require(reinterpret_cast<uintptr_t>(tensorData) % 32 == 0, kBadArgument,
            "tensorData is not aligned to 32 bytes");

    tensor.address = static_cast<const char*>(tensorData) + offset * element_bytes(dataType);
    tensor.span = elements ? (last + 1) * element_bytes(dataType) : 0;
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
