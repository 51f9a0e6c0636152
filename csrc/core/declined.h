#pragma once

#include <stdexcept>

namespace kp {

// A valid call that is past a limit of the back end. Python sees NotImplementedError.
struct Declined : std::runtime_error {
  using std::runtime_error::runtime_error;
};

}  // namespace kp
