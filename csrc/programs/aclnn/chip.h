#pragma once

#include <string>

namespace kp::aclnn {

inline bool is_ascend_950(const std::string& chip) {
  return chip.rfind("Ascend950", 0) == 0 || chip.rfind("Ascend910_95", 0) == 0;  // its first name
}

}  // namespace kp::aclnn
