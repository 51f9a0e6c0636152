// The DLPack 1.3 ABI, declared from its specification: https://dmlc.github.io/dlpack/latest/
#pragma once

#include <cstdint>

namespace kp::dlpack {

constexpr uint32_t kMajorVersion = 1;
constexpr uint64_t kReadOnly = 1, kIsCopied = 2;

enum DeviceType : int32_t {
  kCpu = 1,
  kCuda = 2,
  kCudaHost = 3,
  kRocm = 10,
  kRocmHost = 11,
  kExtension = 12,  // torch_npu's, and other vendors' too
  kCudaManaged = 13,
};

enum TypeCode : uint8_t {
  kInt = 0,
  kUInt = 1,
  kFloat = 2,
  kOpaque = 3,
  kBfloat = 4,
  kComplex = 5,
  kBool = 6,
  kFirstFloat8 = 7,
};

struct Version {
  uint32_t major, minor;
};

struct Device {
  int32_t type, id;
};

struct DataType {
  uint8_t code, bits;
  uint16_t lanes;
};

struct Tensor {
  void* data;
  Device device;
  int32_t ndim;
  DataType dtype;
  int64_t* shape;
  int64_t* strides;  // in elements; null for row-major before version 1.2
  uint64_t byte_offset;
};

struct ManagedTensor {
  Tensor tensor;
  void* manager;
  void (*deleter)(ManagedTensor*);
};

struct VersionedTensor {
  Version version;
  void* manager;
  void (*deleter)(VersionedTensor*);
  uint64_t flags;
  Tensor tensor;
};

// What a type's __dlpack_c_exchange_api__ capsule points to. Each function returns 0 on success.
struct ExchangeApi {
  using SetError = void (*)(void* context, const char* kind, const char* message);

  Version version;
  ExchangeApi* previous;
  int (*allocate)(Tensor* prototype, VersionedTensor** out, void* error_context, SetError);
  int (*from_object)(void* object, VersionedTensor** out);
  int (*to_object)(VersionedTensor* tensor, void** object);
  int (*view_object)(void* object, Tensor* out);
  int (*current_stream)(int32_t device_type, int32_t device_id, void** stream);
};

}  // namespace kp::dlpack
