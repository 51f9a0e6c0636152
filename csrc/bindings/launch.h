// Runs a kernel on the device and stream of one of its arrays.
#pragma once

#include <forward_list>

#include "bindings/array.h"
#include "bindings/writes.h"

namespace kp {

// A new array, transposed. An operator's result must not be a view for autograd.
inline py::object transposed(const py::object& fresh) {
  const py::object view = fresh.attr("T");
  const bool is_plain_tensor = py::getattr(view, "requires_grad", py::none()).is(py::bool_(false));
  return is_plain_tensor ? view.attr("detach")() : view;
}

// A new array of the caller's kind, for an op to return.
class Result {
 public:
  Result(const Array& like, const char* name, const Shape& shape, ElementType type)
      : object(new_array(like, like, shape, type)), array({like.op, name, object}) {}
  // The caller's own array, unless that is None.
  Result(const Array& like, const char* name, const Shape& shape, ElementType type,
         py::handle given)
      : object(given.is_none() ? new_array(like, like, shape, type)
                               : py::reinterpret_borrow<py::object>(given)),
        array({like.op, name, object}) {
    if (type == like.type) array.expect_type_of(like);
    array.expect_type(type);
    array.expect_shape(shape);
  }

  const py::object object;
  const Array array;
};

// Holds a call's context, and the scratch that it points to.
class Launch final : Allocator {
 public:
  Launch(const Array& anchor, int64_t scratch_bytes);

  Context context{};

 private:
  char* allocate(int64_t bytes) override;

  const Array& anchor_;
  std::forward_list<Result> scratch_;
};

template <typename Params>
void launch(void (*kernel)(const Params&, const Context&), const Params& params,
            const Array& anchor, int64_t (*scratch_bytes)(const Params&) = nullptr) {
  Launch where(anchor, scratch_bytes ? scratch_bytes(params) : 0);
  const py::gil_scoped_release unlocked;
  kernel(params, where.context);
}

}  // namespace kp
