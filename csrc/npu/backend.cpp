#include "core/backend.h"

#include <set>
#include <string_view>

#include "npu/call.h"

namespace kp {

static std::set<std::string_view>& lacking() {
  static std::set<std::string_view> ops;
  return ops;
}

npu::Lacks::Lacks(std::initializer_list<const char*> ops) {
  lacking().insert(ops.begin(), ops.end());
}

Backend backend() {
  return {"npu", "aclnn", Memory::npu, [](const char* op) { return lacking().count(op) > 0; }};
}

}  // namespace kp
