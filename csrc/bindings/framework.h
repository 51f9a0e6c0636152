// The three things that a binding needs from the library that an array belongs to: a view of its
// memory, the stream that the caller works on, and new arrays.
#pragma once

#include <memory>
#include <vector>

#include "bindings/argument.h"
#include "bindings/element_type.h"
#include "bindings/layout.h"

namespace kp {

using Shape = std::vector<int64_t>;

struct View : Layout {
  ElementType type;
  dlpack::Device device;
  bool is_torch = false;
  bool read_only = false;
  bool is_lazy = false;  // its memory does not hold its values, so this is a view of a copy
  std::unique_ptr<void, void (*)(void*)> lease{nullptr, nullptr};  // keeps the memory alive
};

void import_array(const Argument& array, View& view);

void* current_stream(const Argument& array, dlpack::Device device);

// An uninitialised row-major array of the same kind as `like`, on its device.
py::object new_array(const Argument& like, const View& view, const Shape& shape, ElementType type);

}  // namespace kp
