#include "bindings/writes.h"

#include <algorithm>

#include "bindings/torch.h"

namespace kp {
namespace {

bool is_tensor(const Array* array) { return array && array->is_torch; }

void join_graph(const Array& output, const py::list& sources) {
  try {
    Torch::get().forbid_backward(output.op, output.object, sources);
  } catch (const py::error_already_set& error) {  // such as for a leaf, or one view of a split
    if (!error.matches(PyExc_RuntimeError)) throw;
    const std::string cause = py::str(error.value());
    output.value_error(
        "cannot be written while autograd records (" + cause.substr(0, cause.find('.')) + ")",
        "a call under torch.no_grad()");
  }
}

}  // namespace

void Writes::declare(const Array* const* first, const Array* const* end, Arrays inputs) {
  const auto each_tensor = [&](const auto& visit) {
    for (auto output = first; output != end; ++output) {
      if (is_tensor(*output)) visit(**output);
    }
    for (const Array* input : inputs) {
      if (is_tensor(input)) visit(*input);
    }
  };
  const Array* some = nullptr;
  each_tensor([&](const Array& array) { some = &array; });
  if (!some) return;

  const Torch& torch = Torch::get();
  torch.expect_unrecorded(some->op);
  if (torch.is_in_dual_level()) {
    each_tensor([&](const Array& array) {
      if (!torch.has_tangent(array.object)) return;
      array.value_error("has a forward-mode tangent", "none, as the op has no derivative");
    });
  }

  bool is_recorded = false;
  if (torch.is_grad_enabled()) {
    each_tensor([&](const Array& array) { is_recorded |= torch.requires_grad(array.object); });
  }
  if (is_recorded) {  // joining the graph counts as a write
    py::list sources;
    each_tensor([&](const Array& array) { sources.append(array.object); });
    for (; first != end; ++first) {
      if (is_tensor(*first)) join_graph(**first, sources);
    }
    return;
  }
  tensors_ = py::tuple(std::count_if(first, end, is_tensor));
  for (size_t count = 0; first != end; ++first) {
    if (!is_tensor(*first)) continue;
    PyTuple_SET_ITEM(tensors_.ptr(), count++, (*first)->object.inc_ref().ptr());
  }
}

Writes::~Writes() noexcept(false) {
  if (tensors_ && std::uncaught_exceptions() == exceptions_) {
    Torch::get().increment_versions(py::reinterpret_borrow<py::tuple>(tensors_));
  }
}

void expect_unrecorded(const Array& array) {
  if (array.is_torch) Torch::get().expect_unrecorded(array.op);
}

}  // namespace kp
