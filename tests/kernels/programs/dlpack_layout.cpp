// Compiles only if our DLPack declarations are laid out as those of the header that torch ships.
#include <ATen/dlpack.h>

#include <cstddef>

#include "bindings/dlpack.h"

namespace ours = kp::dlpack;

#define SAME_SIZE(a, b) static_assert(sizeof(ours::a) == sizeof(b))
#define SAME_FIELD(a, x, b, y) \
  static_assert(offsetof(ours::a, x) == offsetof(b, y) && sizeof(ours::a::x) == sizeof(b::y))
#define SAME_VALUE(a, b) static_assert(static_cast<long>(ours::a) == static_cast<long>(b))

SAME_SIZE(Version, DLPackVersion);
SAME_FIELD(Version, major, DLPackVersion, major);
SAME_SIZE(Device, DLDevice);
SAME_FIELD(Device, type, DLDevice, device_type);
SAME_FIELD(Device, id, DLDevice, device_id);
SAME_SIZE(DataType, DLDataType);
SAME_FIELD(DataType, code, DLDataType, code);
SAME_FIELD(DataType, bits, DLDataType, bits);
SAME_FIELD(DataType, lanes, DLDataType, lanes);

SAME_SIZE(Tensor, DLTensor);
SAME_FIELD(Tensor, data, DLTensor, data);
SAME_FIELD(Tensor, device, DLTensor, device);
SAME_FIELD(Tensor, ndim, DLTensor, ndim);
SAME_FIELD(Tensor, dtype, DLTensor, dtype);
SAME_FIELD(Tensor, shape, DLTensor, shape);
SAME_FIELD(Tensor, strides, DLTensor, strides);
SAME_FIELD(Tensor, byte_offset, DLTensor, byte_offset);

SAME_SIZE(ManagedTensor, DLManagedTensor);
SAME_FIELD(ManagedTensor, tensor, DLManagedTensor, dl_tensor);
SAME_FIELD(ManagedTensor, deleter, DLManagedTensor, deleter);
SAME_SIZE(VersionedTensor, DLManagedTensorVersioned);
SAME_FIELD(VersionedTensor, version, DLManagedTensorVersioned, version);
SAME_FIELD(VersionedTensor, deleter, DLManagedTensorVersioned, deleter);
SAME_FIELD(VersionedTensor, flags, DLManagedTensorVersioned, flags);
SAME_FIELD(VersionedTensor, tensor, DLManagedTensorVersioned, dl_tensor);

SAME_SIZE(ExchangeApi, DLPackExchangeAPI);
SAME_FIELD(ExchangeApi, version, DLPackExchangeAPIHeader, version);
SAME_FIELD(ExchangeApi, previous, DLPackExchangeAPIHeader, prev_api);
SAME_FIELD(ExchangeApi, allocate, DLPackExchangeAPI, managed_tensor_allocator);
SAME_FIELD(ExchangeApi, from_object, DLPackExchangeAPI, managed_tensor_from_py_object_no_sync);
SAME_FIELD(ExchangeApi, to_object, DLPackExchangeAPI, managed_tensor_to_py_object_no_sync);
SAME_FIELD(ExchangeApi, view_object, DLPackExchangeAPI, dltensor_from_py_object_no_sync);
SAME_FIELD(ExchangeApi, current_stream, DLPackExchangeAPI, current_work_stream);

SAME_VALUE(kMajorVersion, DLPACK_MAJOR_VERSION);
SAME_VALUE(kReadOnly, DLPACK_FLAG_BITMASK_READ_ONLY);
SAME_VALUE(kIsCopied, DLPACK_FLAG_BITMASK_IS_COPIED);
SAME_VALUE(kCpu, kDLCPU);
SAME_VALUE(kCuda, kDLCUDA);
SAME_VALUE(kCudaHost, kDLCUDAHost);
SAME_VALUE(kCudaManaged, kDLCUDAManaged);
SAME_VALUE(kRocm, kDLROCM);
SAME_VALUE(kRocmHost, kDLROCMHost);
SAME_VALUE(kInt, kDLInt);
SAME_VALUE(kUInt, kDLUInt);
SAME_VALUE(kFloat, kDLFloat);
SAME_VALUE(kOpaque, kDLOpaqueHandle);
SAME_VALUE(kBfloat, kDLBfloat);
SAME_VALUE(kComplex, kDLComplex);
SAME_VALUE(kBool, kDLBool);
SAME_VALUE(kFirstFloat8, kDLFloat8_e3m4);
