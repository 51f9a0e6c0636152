#include "bindings/framework.h"

#include <pybind11/numpy.h>

#include <cstring>

namespace kp {
namespace {

using namespace py::literals;

constexpr const char* kAnArray = "a torch tensor, a numpy array or an array with DLPack";
constexpr intptr_t kLegacyCudaStream = 1;  // as DLPack and the CUDA array interface number it

// Goes by name, so that neither torch nor numpy is imported for a caller who uses the other.
bool derives_from(py::handle object, std::initializer_list<const char*> type_names) {
  PyObject* bases = Py_TYPE(object.ptr())->tp_mro;
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(bases); ++i) {
    const char* base = reinterpret_cast<PyTypeObject*>(PyTuple_GET_ITEM(bases, i))->tp_name;
    for (const char* name : type_names) {
      if (std::strcmp(base, name) == 0) return true;
    }
  }
  return false;
}

bool is_numpy(py::handle object) { return derives_from(object, {"numpy.ndarray"}); }

bool is_torch(py::handle object) {
  return derives_from(object, {"torch._C.TensorBase", "torch._C._TensorBase"});
}

const dlpack::ExchangeApi* exchange_api(py::handle object) {
  static PyObject* const attribute = PyUnicode_InternFromString("__dlpack_c_exchange_api__");
  const py::object capsule = py::getattr(py::type::handle_of(object), attribute, py::none());
  if (!PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api")) return nullptr;
  auto* api =
      static_cast<dlpack::ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  while (api && api->version.major != dlpack::kMajorVersion) api = api->previous;
  return api;
}

// An array without the exchange API may name its stream in the CUDA array interface, as CuPy does.
intptr_t declared_stream(py::handle object, int32_t device_type) {
  const py::object interface = py::getattr(object, "__cuda_array_interface__", py::dict());
  const py::object stream = interface.attr("get")("stream");
  const intptr_t handle = stream.is_none() ? kLegacyCudaStream : stream.cast<intptr_t>();
  return device_type == dlpack::kRocm && handle == kLegacyCudaStream ? 0 : handle;
}

template <typename Managed>
void take_tensor(const Argument& array, Managed* managed, View& view) {
  view.lease = {managed, [](void* leased) {
                  auto* tensor = static_cast<Managed*>(leased);
                  const py::error_scope keep_pending_error;
                  if (tensor->deleter) tensor->deleter(tensor);
                }};
  if constexpr (std::is_same_v<Managed, dlpack::VersionedTensor>) {
    if (managed->version.major != dlpack::kMajorVersion) {
      array.type_error("has DLPack version " + std::to_string(managed->version.major), "1");
    }
    view.read_only = managed->flags & (dlpack::kReadOnly | dlpack::kIsCopied);
  }

  const dlpack::Tensor& tensor = managed->tensor;
  view.type = {tensor.dtype.code, tensor.dtype.bits};
  if (tensor.dtype.lanes != 1 || tensor.dtype.bits % 8 != 0 || tensor.dtype.bits == 0) {
    array.type_error("has a packed dtype", "whole bytes for each element");
  }
  if (tensor.ndim > Layout::kMaxDims) {
    array.value_error("has " + std::to_string(tensor.ndim) + " axes", "at most 64");
  }
  view.data = static_cast<char*>(tensor.data) + tensor.byte_offset;
  view.device = tensor.device;
  view.element_bytes = view.type.bytes();
  view.ndim = tensor.ndim;
  int64_t row_major = 1;
  for (int axis = tensor.ndim - 1; axis >= 0; --axis) {
    view.shape[axis] = tensor.shape[axis];
    view.strides[axis] = (tensor.strides ? tensor.strides[axis] : row_major) * view.element_bytes;
    row_major *= tensor.shape[axis];
  }
}

template <typename Managed>
bool take_capsule_as(const Argument& array, py::handle capsule, const char* name, const char* used,
                     View& view) {
  if (!PyCapsule_IsValid(capsule.ptr(), name)) return false;
  auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), name));
  PyCapsule_SetName(capsule.ptr(), used);
  take_tensor(array, managed, view);
  return true;
}

void take_capsule(const Argument& array, py::handle capsule, View& view) {
  if (!take_capsule_as<dlpack::VersionedTensor>(array, capsule, "dltensor_versioned",
                                                "used_dltensor_versioned", view) &&
      !take_capsule_as<dlpack::ManagedTensor>(array, capsule, "dltensor", "used_dltensor", view)) {
    array.type_error("exported no DLPack capsule", kAnArray);
  }
}

ElementType numpy_type(const Argument& array, const py::dtype& dtype) {
  constexpr int kFirstExtensionType = 256;
  const auto bits = static_cast<uint8_t>(dtype.itemsize() * 8);
  if (dtype.byteorder() != '>' && dtype.itemsize() <= 8) {
    if (dtype.num() >= kFirstExtensionType) {
      const py::str name = dtype.attr("type").attr("__name__");
      return ElementType::extension(std::string(name), bits);
    }
    if (dtype.kind() == 'f') return {dlpack::kFloat, bits};
    if (dtype.kind() == 'i') return {dlpack::kInt, bits};
    if (dtype.kind() == 'u') return {dlpack::kUInt, bits};
  }
  array.type_error("has dtype " + std::string(py::str(dtype)), "little-endian floats or integers");
}

// numpy cannot export bfloat16 through DLPack, so its arrays are read directly.
void take_numpy(const Argument& array, View& view) {
  const auto source = py::reinterpret_borrow<py::array>(array.object);
  view.type = numpy_type(array, source.dtype());
  view.data = static_cast<char*>(const_cast<void*>(source.data()));
  view.device = {dlpack::kCpu, 0};
  view.read_only = !source.writeable();
  view.element_bytes = view.type.bytes();
  view.ndim = static_cast<int>(source.ndim());
  std::copy_n(source.shape(), view.ndim, view.shape);
  std::copy_n(source.strides(), view.ndim, view.strides);
}

// Tensor.__dlpack__ is slow and refuses an nn.Parameter.
py::object export_older_torch(py::handle tensor) {
  static PyObject* const to_dlpack =
      py::object(py::module_::import("torch.utils.dlpack").attr("to_dlpack")).release().ptr();
  try {
    return py::handle(to_dlpack)(tensor);
  } catch (const py::error_already_set&) {
    // It cannot export float8, whose bytes are all that the cache ops need.
    if (tensor.attr("element_size")().cast<int>() != 1) throw;
    return py::handle(to_dlpack)(tensor.attr("view")(py::module_::import("torch").attr("uint8")));
  }
}

py::object export_by_protocol(py::handle object) {
  py::dict options;
  if (py::hasattr(object, "__dlpack_device__")) {
    const int type = py::int_(object.attr("__dlpack_device__")()[py::int_(0)]);
    if (type == dlpack::kCuda || type == dlpack::kCudaManaged || type == dlpack::kRocm) {
      options["stream"] = declared_stream(object, type);
    }
  }
  try {
    return object.attr("__dlpack__")("max_version"_a = py::make_tuple(1, 3), **options);
  } catch (const py::error_already_set& error) {
    if (!error.matches(PyExc_TypeError)) throw;
    return object.attr("__dlpack__")(**options);  // from before DLPack 1.0
  }
}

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

}  // namespace

void import_array(const Argument& array, View& view) {
  try {
    if (is_numpy(array.object)) {
      take_numpy(array, view);
    } else if (const dlpack::ExchangeApi* api = exchange_api(array.object)) {
      dlpack::VersionedTensor* managed = nullptr;
      if (api->from_object(array.object.ptr(), &managed)) throw py::error_already_set();
      take_tensor(array, managed, view);
    } else if (is_torch(array.object)) {
      take_capsule(array, export_older_torch(array.object), view);
    } else if (py::hasattr(array.object, "__dlpack__")) {
      take_capsule(array, export_by_protocol(array.object), view);
    } else {
      array.wrong_type(kAnArray);
    }
  } catch (const py::error_already_set& error) {
    if (!error.matches(PyExc_Exception)) throw;
    const std::string cause = py::str(error.value());
    array.type_error("cannot be exported (" + cause.substr(0, cause.find('\n')) + ")",
                     "a dense array in memory");
  }
}

void* current_stream(const Argument& array, dlpack::Device device) {
  void* stream = nullptr;
  if (const dlpack::ExchangeApi* api = exchange_api(array.object)) {
    if (api->current_stream(device.type, device.id, &stream)) throw py::error_already_set();
    return stream;
  }
  if (is_torch(array.object)) {
    const py::object cuda = py::module_::import("torch").attr("cuda");
    const py::object handle = cuda.attr("current_stream")(device.id).attr("cuda_stream");
    return reinterpret_cast<void*>(handle.cast<intptr_t>());
  }
  return reinterpret_cast<void*>(declared_stream(array.object, device.type));
}

py::object new_array(const Argument& like, const View& view, const Shape& shape, ElementType type) {
  const py::handle object = like.object;

  // Not torch: a tensor from its exchange API can be neither resized nor recorded on a stream.
  const bool for_torch = is_torch(object);
  if (const dlpack::ExchangeApi* api = for_torch ? nullptr : exchange_api(object)) {
    return new_by_exchange_api(*api, view.device, shape, type);
  }

  py::tuple sizes(shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) sizes[axis] = shape[axis];
  const auto dtype_in = [&](const py::object& library) -> py::object {
    if (type == view.type && py::hasattr(object, "dtype")) return object.attr("dtype");
    return library.attr(type.name().c_str());
  };
  if (for_torch) {
    return object.attr("new_empty")(sizes, "dtype"_a = dtype_in(py::module_::import("torch")));
  }
  if (!is_numpy(object) && py::hasattr(object, "__array_namespace__")) {
    const py::object library = object.attr("__array_namespace__")();
    return library.attr("empty")(sizes, "dtype"_a = dtype_in(library),
                                 "device"_a = object.attr("device"));
  }
  if (view.device.type != dlpack::kCpu) {
    like.wrong_type(
        "an array whose library can allocate, by DLPack's exchange API or the array API");
  }
  const py::object library = py::module_::import(type == kBfloat16 ? "ml_dtypes" : "numpy");
  return py::module_::import("numpy").attr("empty")(sizes, library.attr(type.name().c_str()));
}

}  // namespace kp
