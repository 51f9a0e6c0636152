#include "bindings/framework.h"
#include "bindings/library.h"

namespace kp {
namespace {

using namespace py::literals;

py::object new_by_exchange_api(const dlpack::ExchangeApi& api, dlpack::Device device, Shape shape,
                               ElementType type) {
  dlpack::Tensor prototype{};
  prototype.device = device;
  prototype.ndim = static_cast<int32_t>(shape.size());
  prototype.dtype = {type.code, type.bits, 1};
  prototype.shape = shape.data();
  const auto set_error = [](void*, const char* kind, const char* message) {
    PyErr_Format(PyExc_MemoryError, "%s: %s", kind, message);
  };
  dlpack::VersionedTensor* tensor = nullptr;
  void* object = nullptr;
  if (api.allocate(&prototype, &tensor, nullptr, set_error) || api.to_object(tensor, &object)) {
    throw py::error_already_set();
  }
  return py::reinterpret_steal<py::object>(static_cast<PyObject*>(object));
}

py::tuple as_tuple(const Shape& shape) {
  py::tuple sizes(shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) sizes[axis] = shape[axis];
  return sizes;
}

py::object numpy_dtype(ElementType type) {
  const char* library = type == kBfloat16 || type == kFloat8 ? "ml_dtypes" : "numpy";
  const py::object scalar = py::module_::import(library).attr(type.name().c_str());
  return py::module_::import("numpy").attr("dtype")(scalar);
}

// like.new_empty(*shape, dtype=...), which takes torch a third as long to parse as one tuple would.
// A tensor from its exchange API would be quicker, but can be neither resized nor recorded on a
// stream.
py::object new_by_torch(py::handle like, const Shape& shape, ElementType type) {
  static PyObject* torch = nullptr;  // an import may drop the GIL, so not under a static's lock
  if (!torch) torch = py::module_::import("torch").release().ptr();
  static PyObject* const new_empty = PyUnicode_InternFromString("new_empty");
  static PyObject* const dtype = PyUnicode_InternFromString("dtype");
  py::dict options;
  options[dtype] = py::handle(torch).attr(type.name().c_str());
  PyObject* made =
      PyObject_Call(py::getattr(like, new_empty).ptr(), as_tuple(shape).ptr(), options.ptr());
  if (!made) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(made);
}

}  // namespace

py::object new_array(const Argument& like, const View& view, const Shape& shape, ElementType type) {
  const py::handle object = like.object;
  const auto [kind, api, _] = origin_of(object);
  if (kind == Library::torch) return new_by_torch(object, shape, type);
  if (kind == Library::cupy) {
    const py::object dtype = type == view.type ? py::getattr(object, "dtype") : numpy_dtype(type);
    return on_cupy_device(object, [&](py::handle cupy) {
      return cupy.attr("empty")(as_tuple(shape), "dtype"_a = dtype);
    });
  }
  if (api) return new_by_exchange_api(*api, view.device, shape, type);
  if (kind == Library::other && py::hasattr(object, "__array_namespace__")) {
    const py::object library = object.attr("__array_namespace__")();
    const bool is_same = type == view.type && py::hasattr(object, "dtype");
    const py::object dtype = is_same ? object.attr("dtype") : library.attr(type.name().c_str());
    return library.attr("empty")(as_tuple(shape), "dtype"_a = dtype,
                                 "device"_a = object.attr("device"));
  }
  if (view.device.type != dlpack::kCpu) {
    like.wrong_type(
        "an array whose library can allocate, by DLPack's exchange API or the array API");
  }
  return py::module_::import("numpy").attr("empty")(as_tuple(shape), numpy_dtype(type));
}

}  // namespace kp
