#include "npu/library.h"

#include <acl/acl.h>
#include <dlfcn.h>

#include <stdexcept>
#include <vector>

#include "programs/aclnn/chip.h"

namespace kp::npu {
namespace {

#ifdef KP_ACL_STANDIN
constexpr const char* kLibraries[] = {"libacl_standin.so"};
constexpr size_t kRequiredLibraries = 1;
#else
// Newer releases keep their operators in several.
constexpr const char* kLibraries[] = {"libascendcl.so", "libnnopbase.so",
                                      "libopapi.so",    "libopapi_math.so",
                                      "libopapi_nn.so", "libopapi_transformer.so"};
constexpr size_t kRequiredLibraries = 3;
#endif

std::vector<void*> open_libraries() {
  std::vector<void*> opened;
  for (const char* name : kLibraries) {
    if (void* const library = dlopen(name, RTLD_LAZY)) {
      opened.push_back(library);
    } else if (opened.size() < kRequiredLibraries) {
      throw std::runtime_error(std::string(dlerror()) + ". Source CANN's set_env.sh.");
    }
  }
  return opened;
}

}  // namespace

void* find_function(const std::string& name) {
  static const std::vector<void*> libraries = open_libraries();
  for (void* library : libraries) {
    if (void* const function = dlsym(library, name.c_str())) return function;
  }
  return nullptr;
}

void* required_function(const char* name) {
  if (void* const function = find_function(name)) return function;
  throw std::runtime_error(std::string("this CANN has no ") + name);
}

void check(const char* op, const std::string& function, int status) {
  if (status == 0) return;
  const char* const said = KP_CANN(aclGetRecentErrMsg)();
  throw std::runtime_error(op + (": " + function) + " failed with " + std::to_string(status) +
                           (said ? ": " + std::string(said) : ""));
}

bool is_ascend_950() {
  const char* const chip = KP_CANN(aclrtGetSocName)();
  return chip && aclnn::is_ascend_950(chip);
}

}  // namespace kp::npu
