#include <pybind11/numpy.h>

#include "bindings/framework.h"
#include "bindings/library.h"
#include "bindings/module.h"
#include "bindings/torch.h"

namespace kp {
namespace {

using namespace py::literals;

constexpr const char* kAnArray = "a torch tensor, a numpy array or an array with DLPack";

void describe_tensor(const Argument& array, const dlpack::Tensor& tensor, View& view) {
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

  describe_tensor(array, managed->tensor, view);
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
    if (dtype.kind() == 'b') return kBool;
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
  static PyObject* to_dlpack = nullptr;  // an import may drop the GIL, so not under a static's lock
  if (!to_dlpack) {
    to_dlpack =
        py::object(py::module_::import("torch.utils.dlpack").attr("to_dlpack")).release().ptr();
  }
  try {
    return py::handle(to_dlpack)(tensor);
  } catch (const py::error_already_set&) {
    // It cannot export float8, whose bytes are all that the cache ops need.
    if (tensor.attr("element_size")().cast<int>() != 1) throw;
    return py::handle(to_dlpack)(tensor.attr("view")(py::module_::import("torch").attr("uint8")));
  }
}

py::object export_by_protocol(py::handle object, Library library) {
  py::dict options;
  if (library == Library::cupy) {
    options["stream"] = -1;  // no ordering is needed, as the kernel runs on CuPy's current stream
  } else if (py::hasattr(object, "__dlpack_device__")) {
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

void take_exchanged(const Argument& array, py::handle object, const dlpack::ExchangeApi& api,
                    View& view) {
  dlpack::VersionedTensor* managed = nullptr;
  if (api.from_object(object.ptr(), &managed)) throw py::error_already_set();
  take_tensor(array, managed, view);
}

// A tensor without memory exports its offset from address 0, and no offset is this large.
bool lacks_memory(py::handle tensor, const View& view) {
  constexpr int64_t kBeyondOffsets = int64_t{1} << 44;
  const auto address = reinterpret_cast<int64_t>(view.data);
  return address < kBeyondOffsets && view.count() > 0 &&
         address == Torch::get().storage_offset(tensor) * view.element_bytes;
}

// Only the newest torch_npu has DLPack, and there other vendors' tensors look the same.
void take_npu_tensor(const Argument& array, View& view) {
  const py::handle tensor = array.object;
  const py::object device = tensor.attr("device");
  if (std::string(py::str(device.attr("type"))) != "npu") {
    array.value_error("is on " + std::string(py::str(device)), "memory of the npu back end");
  }
  constexpr int kNchw = 0, kNd = 2, kNcdhw = 30;  // the others are tiled, whatever the strides say
  const int format = py::int_(py::module_::import("torch_npu").attr("get_npu_format")(tensor));
  if (format != kNchw && format != kNd && format != kNcdhw) {
    array.value_error("has NPU format " + std::to_string(format),
                      "ND, as torch_npu.npu_format_cast(tensor, 2) gives");
  }
  const std::string dtype = py::str(tensor.attr("dtype")), name = dtype.substr(dtype.find('.') + 1);
  const auto bits = static_cast<uint8_t>(8 * tensor.attr("element_size")().cast<int>());
  ElementType type = ElementType::extension(name, bits);
  for (const uint8_t code : {dlpack::kInt, dlpack::kUInt, dlpack::kFloat, dlpack::kBool}) {
    if (ElementType{code, bits}.name() == name) type = {code, bits};
  }
  Shape shape, strides;
  for (const py::handle size : tensor.attr("shape")) shape.push_back(size.cast<int64_t>());
  for (const py::handle step : tensor.attr("stride")()) strides.push_back(step.cast<int64_t>());
  describe_tensor(array,
                  {reinterpret_cast<void*>(tensor.attr("data_ptr")().cast<intptr_t>()),
                   {dlpack::kExtension, device.attr("index").cast<int32_t>()},
                   static_cast<int32_t>(shape.size()),
                   {type.code, type.bits, 1},
                   shape.data(),
                   strides.data(),
                   0},
                  view);
  if (Torch::get().is_neg(tensor)) {
    array.value_error("is lazily negated", "a tensor whose memory holds its values");
  }
}

void take_torch(const Argument& array, Origin origin, View& view) {
  const Torch& torch = Torch::get();
  const auto take_leased = [&](py::handle tensor) {
    if (origin.api) return take_exchanged(array, tensor, *origin.api, view);
    take_capsule(array, export_older_torch(tensor), view);
  };
  view.is_torch = true;
  if (origin.redefines_ops) {
    torch.expect_unrecorded(array.op);
    array.wrong_type(
        "a tensor whose memory holds its values. A subclass with __torch_dispatch__ "
        "can go through torch.ops.kernelproof");
  }
  if (this_backend().memory == Memory::npu) return take_npu_tensor(array, view);
  if (origin.api && origin.api->view_object) {
    // The quickest way, which has no flags and no lease. A torch tensor is never read-only, and
    // the caller's reference keeps it alive.
    dlpack::Tensor tensor;
    if (origin.api->view_object(array.object.ptr(), &tensor)) throw py::error_already_set();
    describe_tensor(array, tensor, view);
  } else {
    take_leased(array.object);
  }

  // DLPack knows neither of a lazy negation nor of zeros without memory. A clone has the values.
  const bool is_hollow = lacks_memory(array.object, view);
  view.is_lazy = is_hollow ? torch.is_zero_tensor(array.object) : torch.is_neg(array.object);
  if (view.is_lazy) {
    take_leased(array.object.attr("clone")());
  } else if (is_hollow) {
    view.data = nullptr;
  }
}

}  // namespace

void import_array(const Argument& array, View& view) {
  try {
    const Origin origin = origin_of(array.object);
    if (origin.library == Library::numpy) return take_numpy(array, view);
    if (origin.library == Library::torch) return take_torch(array, origin, view);
    if (origin.api) return take_exchanged(array, array.object, *origin.api, view);
    if (!py::hasattr(array.object, "__dlpack__")) array.wrong_type(kAnArray);
    take_capsule(array, export_by_protocol(array.object, origin.library), view);
  } catch (const py::error_already_set& error) {
    if (!error.matches(PyExc_Exception)) throw;
    const std::string cause = py::str(error.value());
    array.type_error("cannot be exported (" + cause.substr(0, cause.find('\n')) + ")",
                     "a dense array in memory");
  }
}

}  // namespace kp
