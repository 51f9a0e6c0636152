// Loading device code: the calls that nvcc generates, cudaLibrary*, and the driver's modules.
#include <filesystem>
#include <fstream>

#include "sim/abi/common/twins.h"
#include "sim/cdna/object/bundle.h"
#include "sim/ptx/parse/fatbin.h"

namespace kernelproof::sim::abi {
namespace {

struct FatbinWrapper {
  int magic, version;
  const void* image;
};

// Finds the length of an image from its own headers.
std::string_view image_at(const void* start) {
  return thread().vendor == Vendor::Amd ? cdna::image_at(start) : ptx::image_at(start);
}

std::shared_ptr<Library> make_library(std::string_view image) {
  return thread().vendor == Vendor::Amd ? make_cdna_library(image) : make_ptx_library(image);
}

const void* handle_of(Runtime& cuda, const std::shared_ptr<Library>& library,
                      const std::string& name) {
  for (const auto& [handle, known] : cuda.kernels) {
    if (known->library == library && known->symbol == name) return handle;
  }
  return cuda.kernels.emplace(fresh_handle(), library->make_kernel(name)).first->first;
}

template <class Map, class Predicate>
void erase_where(Map& entries, Predicate predicate) {
  for (auto entry = entries.begin(); entry != entries.end();) {
    entry = predicate(entry->second) ? entries.erase(entry) : std::next(entry);
  }
}

}  // namespace

// Unlike cudaLibraryLoadData, this is told the image's length.
KP_EXPORT Status kernelproof_sim_load(void** library, const char* image, size_t bytes) {
  return call([&](Runtime& cuda) {
    const auto loading = make_library(std::string_view(image, bytes));
    loading->load(cuda.machine);  // the caller may free the image
    out(library) = cuda.libraries.add(loading);
  });
}

// Here and below, any further arguments are options for a compiler that does not run.
KP_EXPORT Status cudaLibraryLoadData(void** library, const void* code) {
  const std::string_view image = code ? image_at(code) : "";
  return kernelproof_sim_load(library, image.data(), image.size());
}

KP_EXPORT Status cudaLibraryLoadFromFile(void** library, const char* path) {
  std::string image;
  const Status status = call([&](Runtime&) {
    require(path, Status::InvalidValue, "the path is null");
    std::error_code failure;
    const uint64_t bytes = std::filesystem::file_size(path, failure);
    image.resize(failure ? 0 : bytes);
    if (failure || !std::ifstream(path, std::ios::binary).read(image.data(), bytes)) {
      throw Error(Status::FileNotFound, text({"cannot read ", path}));
    }
  });
  return status == Status::Success ? kernelproof_sim_load(library, image.data(), image.size())
                                   : status;
}

KP_EXPORT Status cudaLibraryUnload(void* handle) {
  return call([&](Runtime& cuda) {
    const std::shared_ptr<Library> library = cuda.libraries[handle];
    erase_where(cuda.kernels, [&](const auto& kernel) { return kernel->library == library; });
    erase_where(cuda.variables, [&](const Symbol& symbol) { return symbol.library == library; });
    cuda.libraries.remove(handle);
  });
}

KP_EXPORT Status cudaLibraryGetKernel(const void** kernel, void* handle, const char* name) {
  return call([&](Runtime& cuda) {
    const std::shared_ptr<Library> library = cuda.libraries[handle];
    require(name, Status::InvalidValue, "the name is null");
    library->require_kernel(cuda.machine, name);
    out(kernel) = handle_of(cuda, library, name);
  });
}

KP_EXPORT Status cudaLibraryGetKernelCount(unsigned* count, void* handle) {
  return call([&](Runtime& cuda) {
    out(count) = cuda.libraries[handle]->kernel_names(cuda.machine).size();
  });
}

KP_EXPORT Status cudaLibraryEnumerateKernels(const void** kernels, unsigned room, void* handle) {
  return call([&](Runtime& cuda) {
    const std::shared_ptr<Library> library = cuda.libraries[handle];
    const std::vector<std::string> names = library->kernel_names(cuda.machine);
    for (size_t index = 0; index < std::min<size_t>(room, names.size()); ++index) {
      out(kernels + index) = handle_of(cuda, library, names[index]);
    }
  });
}

KP_EXPORT Status cudaLibraryGetGlobal(void** pointer, size_t* bytes, void* handle,
                                      const char* name) {
  return call([&](Runtime& cuda) {
    require(name, Status::InvalidValue, "the name is null");
    const AddressRange range = cuda.libraries[handle]->variable(cuda.machine, cuda.device(), name);
    if (pointer) *pointer = pointer_to(range.begin);
    if (bytes) *bytes = range.end - range.begin;
  });
}

KP_EXPORT void* __cudaRegisterFatBinary(const FatbinWrapper* wrapper) {
  void* handle = nullptr;
  call([&](Runtime& cuda) { handle = cuda.libraries.add(make_library(image_at(wrapper->image))); });
  return handle;
}

KP_EXPORT void* __hipRegisterFatBinary(const FatbinWrapper* wrapper) {
  const AsHip manner{};
  return __cudaRegisterFatBinary(wrapper);
}

KP_EXPORT void __cudaRegisterFatBinaryEnd(void*) {}

// A static object's destructor may have launched a kernel.
KP_EXPORT void __cudaUnregisterFatBinary(void* handle) {
  call([](Runtime& cuda) { cuda.drain_all_devices(); });
  cudaLibraryUnload(handle);
}

KP_EXPORT void __cudaRegisterFunction(void* handle, const void* host_function, char*,
                                      const char* name, int, void*, void*, void*, void*, int*) {
  call([&](Runtime& cuda) {
    cuda.kernels.try_emplace(host_function, cuda.libraries[handle]->make_kernel(name));
  });
}

KP_EXPORT void __cudaRegisterVar(void* handle, const void* shadow, char*, const char* name, int,
                                 size_t, int, int) {
  call(
      [&](Runtime& cuda) { cuda.variables.emplace(shadow, Symbol{cuda.libraries[handle], name}); });
}

KP_EXPORT void __cudaRegisterManagedVar(void* handle, void** pointer, char*, const char* name, int,
                                        size_t, int, int) {
  call([&](Runtime& cuda) {
    cuda.variables.emplace(pointer, Symbol{cuda.libraries[handle], name, pointer});
  });
}

// Called before the host first touches a managed variable. From then on its address names it.
KP_EXPORT char __cudaInitModule(void* handle) {
  return Status::Success == call([&](Runtime& cuda) {
           for (const auto& [shadow, symbol] : std::map(cuda.variables)) {
             if (!symbol.host_pointer || symbol.library != cuda.libraries[handle]) continue;
             *symbol.host_pointer = pointer_to(cuda.variable(shadow).begin);
             cuda.variables.emplace(*symbol.host_pointer, symbol);
           }
         });
}

KP_EXPORT Status cudaGetSymbolAddress(void** pointer, const void* symbol) {
  return call([&](Runtime& cuda) { out(pointer) = pointer_to(cuda.variable(symbol).begin); });
}

KP_EXPORT Status cudaGetSymbolSize(size_t* bytes, const void* symbol) {
  return call([&](Runtime& cuda) {
    const AddressRange range = cuda.variable(symbol);
    out(bytes) = range.end - range.begin;
  });
}

// A library is its own module on every device.
Status module_of_library(void** module, void* library) {
  return call([&](Runtime& cuda) { cuda.libraries[out(module) = library]; });
}

KP_HIP(cudaLibraryLoadData, hipModuleLoadData);
KP_HIP(cudaLibraryLoadData, hipModuleLoadDataEx);
KP_HIP(cudaLibraryLoadFromFile, hipModuleLoad);
KP_DRIVER(cudaLibraryLoadData, cuModuleLoadData);
KP_DRIVER(cudaLibraryLoadData, cuModuleLoadDataEx);
KP_DRIVER(cudaLibraryLoadData, cuModuleLoadFatBinary);
KP_DRIVER(cudaLibraryLoadData, cuLibraryLoadData);
KP_DRIVER(cudaLibraryLoadFromFile, cuModuleLoad);
KP_DRIVER(cudaLibraryLoadFromFile, cuLibraryLoadFromFile);
KP_DRIVER(cudaLibraryUnload, cuModuleUnload);
KP_DRIVER(cudaLibraryUnload, cuLibraryUnload);
KP_DRIVER(cudaLibraryGetKernel, cuModuleGetFunction);
KP_DRIVER(cudaLibraryGetKernel, cuLibraryGetKernel);
KP_DRIVER(cudaLibraryGetKernelCount, cuModuleGetFunctionCount);
KP_DRIVER(cudaLibraryGetKernelCount, cuLibraryGetKernelCount);
KP_DRIVER(cudaLibraryEnumerateKernels, cuModuleEnumerateFunctions);
KP_DRIVER(cudaLibraryEnumerateKernels, cuLibraryEnumerateKernels);
KP_DRIVER(cudaLibraryGetGlobal, cuModuleGetGlobal_v2);
KP_DRIVER(cudaLibraryGetGlobal, cuLibraryGetGlobal);
KP_DRIVER(cudaLibraryGetGlobal, cuLibraryGetManaged);
KP_DRIVER(module_of_library, cuLibraryGetModule);

}  // namespace kernelproof::sim::abi
