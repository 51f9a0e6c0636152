// An array argument, with the checks that ops share.
#pragma once

#include <optional>

#include "bindings/framework.h"
#include "core/any_row.h"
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
  Float stored_type() const { return type == kFloat8 ? Float::fp8 : float_type(); }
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
  void expect_on_its_device(std::initializer_list<const Array*> others) const;

  Rows rows(int leading_axes) const;
  Rows rows() const { return rows(ndim - 1); }
  Heads heads() const { return {rows(ndim - 2), size(-2), stride(-2)}; }
  Indices indices() const;
  AnyRows any_rows() const { return {stored_type(), rows()}; }
  AnyHeads any_heads() const { return {stored_type(), heads()}; }
  AnyRow vector_of(int64_t length) const;  // checks that it is that many floats
  float* one_float() const;                // checks that it is one fp32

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

  // These check as Array's do, and give a view of null for None.
  AnyRow vector_of(int64_t length) const { return array_ ? array_->vector_of(length) : AnyRow{}; }
  Indices indices_of(std::initializer_list<int64_t> shape) const {
    if (array_) array_->expect_shape(shape);
    return array_ ? array_->indices() : Indices{};
  }

 private:
  std::optional<Array> array_;
};

// Checks that both are [..., width] of one float type, and that they are the same or do not
// overlap.
Elementwise check_elementwise(const Array& out, const Array& input);

// Checks that `input` is [..., 2 · width] and `out` [..., width], and returns that width.
int64_t check_halving(const Array& out, const Array& input);

std::string describe(const Shape& shape);

}  // namespace kp
