// Arguments that are lists or tuples of arrays.
#pragma once

#include <deque>

#include "bindings/array.h"

namespace kp {

class ArrayList {
 public:
  // Takes each array of `list`, as "name[i]", and returns their number.
  size_t append(const Argument& list);

  const std::deque<Array>& arrays() const { return arrays_; }
  void expect_disjoint() const;

 private:
  std::vector<py::tuple> owners_;  // another thread may change a list while the GIL is released
  std::deque<std::string> names_;
  std::deque<Array> arrays_;
};

}  // namespace kp
