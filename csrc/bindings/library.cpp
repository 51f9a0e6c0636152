#include "bindings/library.h"

#include <cstring>

#include "bindings/framework.h"
#include "bindings/torch.h"

namespace kp {
namespace {

// Goes by name, so that no library is imported for a caller who uses another.
Library library_of(py::handle array) {
  PyObject* bases = Py_TYPE(array.ptr())->tp_mro;
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(bases); ++i) {
    const char* base = reinterpret_cast<PyTypeObject*>(PyTuple_GET_ITEM(bases, i))->tp_name;
    const auto is = [base](const char* name) { return *base == *name && !std::strcmp(base, name); };
    if (is("numpy.ndarray")) return Library::numpy;
    if (is("torch._C.TensorBase") || is("torch._C._TensorBase")) return Library::torch;
  }
  PyObject* cupy = PyDict_GetItemString(PyImport_GetModuleDict(), "cupy");
  const py::object ndarray = cupy ? py::getattr(cupy, "ndarray", py::none()) : py::none();
  if (PyType_Check(ndarray.ptr()) && py::isinstance(array, ndarray)) return Library::cupy;
  return Library::other;
}

const dlpack::ExchangeApi* exchange_api(py::handle array) {
  static PyObject* const attribute = PyUnicode_InternFromString("__dlpack_c_exchange_api__");
  const py::object capsule = py::getattr(py::type::handle_of(array), attribute, py::none());
  if (!PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api")) return nullptr;
  auto* api =
      static_cast<dlpack::ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  while (api && api->version.major != dlpack::kMajorVersion) api = api->previous;
  return api;
}

}  // namespace

// A call's arrays are nearly always of one type, so the last answer is kept, under the GIL. Python
// gives no two types the same tag, and clears a type's tag when it or a base is changed.
Origin origin_of(py::handle array) {
  static unsigned last_tag = 0;
  static Origin last;
  const PyTypeObject* type = Py_TYPE(array.ptr());
  if (last_tag == 0 || type->tp_version_tag != last_tag) {
    const Library library = library_of(array);
    const bool may_exchange = library == Library::torch || library == Library::other;
    last = Origin{library, may_exchange ? exchange_api(array) : nullptr,
                  library == Library::torch && Torch::get().redefines_ops(array)};
    last_tag = type->tp_version_tag;
  }
  return last;
}

py::object on_cupy_device(py::handle array,
                          const std::function<py::object(py::handle cupy)>& work) {
  struct Entered {
    py::object device;
    ~Entered() {
      const py::error_scope keep_pending_error;
      Py_XDECREF(PyObject_CallMethod(device.ptr(), "__exit__", "OOO", Py_None, Py_None, Py_None));
    }
  };
  const py::object device = array.attr("device");
  device.attr("__enter__")();
  const Entered entered{device};
  return work(py::module_::import("cupy"));
}

intptr_t declared_stream(py::handle array, int32_t device_type) {
  constexpr intptr_t kLegacyCudaStream = 1;  // as DLPack and the CUDA array interface number it
  const py::object interface = py::getattr(array, "__cuda_array_interface__", py::dict());
  const py::object stream = interface.attr("get")("stream");
  const intptr_t handle = stream.is_none() ? kLegacyCudaStream : stream.cast<intptr_t>();
  const bool counts_as_cuda = device_type != dlpack::kRocm && device_type != dlpack::kExtension;
  return !counts_as_cuda && handle == kLegacyCudaStream ? 0 : handle;
}

void* current_stream(const Argument& array, dlpack::Device device) {
  void* stream = nullptr;
  const auto [library, api, _] = origin_of(array.object);
  if (library == Library::torch && device.type == dlpack::kExtension) {
    // Reading this first drains torch_npu's own queue of launches, which ours must follow.
    const py::object npu = py::module_::import("torch").attr("npu");
    const py::object handle = npu.attr("current_stream")(device.id).attr("npu_stream");
    return reinterpret_cast<void*>(handle.cast<intptr_t>());
  }
  if (api) {
    if (api->current_stream(device.type, device.id, &stream)) throw py::error_already_set();
    return stream;
  }
  if (library == Library::torch) {
    const py::object cuda = py::module_::import("torch").attr("cuda");
    const py::object handle = cuda.attr("current_stream")(device.id).attr("cuda_stream");
    return reinterpret_cast<void*>(handle.cast<intptr_t>());
  }
  if (library == Library::cupy) {  // which has no CUDA array interface on ROCm
    const py::object current = on_cupy_device(array.object, [](py::handle cupy) {
      return cupy.attr("cuda").attr("get_current_stream")();
    });
    return reinterpret_cast<void*>(current.attr("ptr").cast<intptr_t>());
  }
  return reinterpret_cast<void*>(declared_stream(array.object, device.type));
}

}  // namespace kp
