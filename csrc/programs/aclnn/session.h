// One use of AscendCL, from aclInit to aclFinalize. It owns every handle that it makes.
#pragma once

#include <acl/acl.h>
#include <aclnn/acl_meta.h>

#include <functional>
#include <string>
#include <vector>

// Throws std::runtime_error with the function's name, its code and CANN's own message.
#define KP_ACL(function, ...) ::kp::aclnn::check(#function, function(__VA_ARGS__))

namespace kp::aclnn {

void check(const char* function, int32_t code);

using Shape = std::vector<int64_t>;

class Session {
 public:
  Session();
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  // After a failure, whose cause a second error must not hide.
  ~Session() { release_all(); }

  // Releases everything, newest first, and throws if a release failed.
  void close();

  uint32_t device_count();
  std::string chip();
  void use_device(int32_t id);
  aclrtStream stream();
  char* allocate(int64_t bytes);

  // Contiguous views of device memory.
  aclTensor* tensor(void* data, aclDataType, const Shape&);
  aclTensorList* list_of_one(void* data, aclDataType, const Shape&);
  aclIntArray* integers(const std::vector<int64_t>&);

 private:
  std::string release_all();  // returns the first failure, or ""

  std::vector<std::function<void()>> releases_;
};

}  // namespace kp::aclnn
