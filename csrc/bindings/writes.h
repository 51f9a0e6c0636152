// Tells torch of what a call writes, as it cannot see a write through DLPack.
#pragma once

#include "bindings/array.h"

namespace kp {

// Make one after the last check, and keep it while the kernel runs. Null arrays are ignored.
//
// It refuses a call that a tracer or forward-mode differentiation would miss. If autograd is
// recording and one of the arrays requires grad, each output joins the graph through a step whose
// backward raises. Unless the call fails, each output's version goes up.
class Writes {
 public:
  using Arrays = std::initializer_list<const Array*>;

  // `inputs` are the others that the outputs vary with.
  Writes(Arrays outputs, Arrays inputs) { declare(outputs.begin(), outputs.end(), inputs); }
  explicit Writes(const std::vector<const Array*>& outputs) {
    declare(outputs.data(), outputs.data() + outputs.size(), {});
  }
  Writes(const Writes&) = delete;
  ~Writes() noexcept(false);

 private:
  void declare(const Array* const* first, const Array* const* end, Arrays inputs);

  py::object tensors_;  // a tuple of the outputs that are torch's, or null
  const int exceptions_ = std::uncaught_exceptions();
};

// For a call that writes no tensor of floats.
void expect_unrecorded(const Array& array);

}  // namespace kp
