// An array argument, with the checks that ops share.
#pragma once

#include <optional>

#include "bindings/framework.h"
#include "core/backend.h"
#include "core/elementwise.h"

namespace kp {

// Whether the last axis must be contiguous.
enum class Inner { contiguous, any_stride };

class Array : public Argument, public View {
 public:
  // Checks that the back end can address it: its device, its alignment and its inner stride.
  explicit Array(const Argument& argument, Inner inner = Inner::contiguous);
  Array(const Array&) = delete;

  // Negative axes count from the end.
  int64_t size(int axis) const { return shape[axis < 0 ? axis + ndim : axis]; }
  int64_t stride(int axis) const { return strides[axis < 0 ? axis + ndim : axis]; }
  Shape leading_shape(int axes) const { return Shape(shape, shape + axes); }
  bool has_contiguous_axis(int axis) const;

  Float float_type() const;
  void expect_type(ElementType expected) const;
  void expect_type_of(const Array& other) const;

  // `expected` describes a right shape, such as "[tokens, heads, head_size]".
  [[noreturn]] void wrong_shape(const std::string& expected) const;
  void expect_ndim(int least, int most, const char* expected) const;
  void expect_shape(std::initializer_list<int64_t> expected) const;
  void expect_shape(const Shape& expected) const;
  void expect_shape_of(const Array& other) const;
  void expect_rows_of(const Array& other, int64_t width) const;  // its shape, but for the last axis
  bool shares_leading_shape(const Array& other, int axes) const;

  // Checks that it can be written, without changing any of `others` (null ones are ignored).
  void expect_output(std::initializer_list<const Array*> others) const;
  void expect_on_device_of(const Array& other) const;

  Rows rows(int leading_axes) const;
  Rows rows() const { return rows(ndim - 1); }
  Heads heads() const { return {rows(ndim - 2), size(-2), stride(-2)}; }
  Indices indices() const;

  template <typename T>
  T* as() const {
    return reinterpret_cast<T*>(data);
  }
};

// An array argument that may be None.
class OptionalArray {
 public:
  explicit OptionalArray(const Argument& argument, Inner inner = Inner::contiguous) {
    if (!argument.object.is_none()) array_.emplace(argument, inner);
  }
  operator const Array*() const { return array_ ? &*array_ : nullptr; }
  const Array* operator->() const { return &*array_; }

 private:
  std::optional<Array> array_;
};

// Checks that both are [..., width] of one float type, and that they are the same or do not
// overlap.
Elementwise check_elementwise(const Array& out, const Array& input);

std::string describe(const Shape& shape);

}  // namespace kp
