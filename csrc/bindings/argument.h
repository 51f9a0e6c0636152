// One argument of one op. Its errors name both, what came and what was expected.
#pragma once

#include <pybind11/pybind11.h>

#include <initializer_list>
#include <string>
#include <string_view>

#include "bindings/element_type.h"

namespace kp {

namespace py = pybind11;

struct Argument {
  const char* op;
  const char* name;
  py::handle object;

  // "op: name <came>, expected <expected>"
  [[noreturn]] void value_error(const std::string& came, const std::string& expected) const;
  [[noreturn]] void type_error(const std::string& came, const std::string& expected) const;
  [[noreturn]] void wrong_type(const std::string& expected) const;

  int64_t integer(int64_t least, int64_t most = INT64_MAX) const;
  float finite_float() const;
  float non_negative_float() const;  // a positive number never rounds to 0
  float positive_float() const;      // and normal, so that its reciprocal is finite
  bool boolean() const;

  // The position of this string among `choices`.
  int choice(std::initializer_list<std::string_view> choices) const;

  // The element size of this torch or numpy dtype.
  int64_t dtype_bytes() const;
  // Which of `choices` this torch or numpy dtype is.
  ElementType dtype(std::initializer_list<ElementType> choices) const;
};

}  // namespace kp
