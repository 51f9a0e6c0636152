#include "programs/aclnn/session.h"

#include <stdexcept>

namespace kp::aclnn {
namespace {

std::runtime_error failure(const std::string& what) {
  const char* const message = aclGetRecentErrMsg();
  return std::runtime_error(message && *message ? what + ": " + message : what);
}

template <typename Handle>
Handle* made(const char* function, Handle* handle) {
  if (!handle) throw failure(std::string(function) + " failed");
  return handle;
}

aclTensor* new_tensor(void* data, aclDataType type, const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t axis = shape.size() - 1; axis > 0; --axis) {
    strides[axis - 1] = strides[axis] * shape[axis];
  }
  return made("aclCreateTensor",
              aclCreateTensor(shape.data(), shape.size(), type, strides.data(), 0, ACL_FORMAT_ND,
                              shape.data(), shape.size(), data));
}

}  // namespace

void check(const char* function, int32_t code) {
  if (code != ACL_SUCCESS) throw failure(function + (" failed with " + std::to_string(code)));
}

Session::Session() {
  KP_ACL(aclInit, nullptr);
  releases_.push_back([] { check("aclFinalize", aclFinalize()); });
}

void Session::close() {
  if (const std::string error = release_all(); !error.empty()) throw std::runtime_error(error);
}

std::string Session::release_all() {
  std::string first_error;
  for (; !releases_.empty(); releases_.pop_back()) {
    try {
      releases_.back()();
    } catch (const std::runtime_error& error) {
      if (first_error.empty()) first_error = error.what();
    }
  }
  return first_error;
}

uint32_t Session::device_count() {
  uint32_t count = 0;
  KP_ACL(aclrtGetDeviceCount, &count);
  return count;
}

std::string Session::chip() { return made("aclrtGetSocName", aclrtGetSocName()); }

void Session::use_device(int32_t id) {
  if (const uint32_t count = device_count(); static_cast<uint32_t>(id) >= count) {
    throw std::runtime_error("DEVICE_ID is " + std::to_string(id) + ", but the device count is " +
                             std::to_string(count) + ", and visible devices are numbered from 0");
  }
  KP_ACL(aclrtSetDevice, id);
  releases_.push_back([id] { KP_ACL(aclrtResetDevice, id); });
}

aclrtStream Session::stream() {
  aclrtStream stream = nullptr;
  KP_ACL(aclrtCreateStream, &stream);
  releases_.push_back([stream] { KP_ACL(aclrtDestroyStream, stream); });
  return stream;
}

char* Session::allocate(int64_t bytes) {
  void* memory = nullptr;
  KP_ACL(aclrtMalloc, &memory, bytes, ACL_MEM_MALLOC_HUGE_FIRST);
  releases_.push_back([memory] { KP_ACL(aclrtFree, memory); });
  return static_cast<char*>(memory);
}

aclTensor* Session::tensor(void* data, aclDataType type, const Shape& shape) {
  aclTensor* const tensor = new_tensor(data, type, shape);
  releases_.push_back([tensor] { KP_ACL(aclDestroyTensor, tensor); });
  return tensor;
}

aclTensorList* Session::list_of_one(void* data, aclDataType type, const Shape& shape) {
  const aclTensor* const member = tensor(data, type, shape);
  aclTensorList* const list = made("aclCreateTensorList", aclCreateTensorList(&member, 1));
  // From here on the list owns its member, and destroys it.
  releases_.back() = [list] { KP_ACL(aclDestroyTensorList, list); };
  return list;
}

aclIntArray* Session::integers(const std::vector<int64_t>& values) {
  aclIntArray* const array =
      made("aclCreateIntArray", aclCreateIntArray(values.data(), values.size()));
  releases_.push_back([array] { KP_ACL(aclDestroyIntArray, array); });
  return array;
}

}  // namespace kp::aclnn
