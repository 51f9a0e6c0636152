// Loading device code: the calls that nvcc generates, and cudaLibrary*.
#include "sim/runtime/api/runtime.h"

namespace kernelproof::sim::api {
namespace {

struct FatbinWrapper {
  int magic, version;
  const void* image;
};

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

KP_EXPORT Status cudaLibraryLoadData(void** library, const void* code, void*, void**, unsigned,
                                     void*, void**, unsigned) {
  const std::string_view image = code ? image_at(code) : "";
  return kernelproof_sim_load(library, image.data(), image.size());
}

KP_EXPORT Status cudaLibraryUnload(void* handle) {
  return call([&](Runtime& cuda) {
    const std::shared_ptr<Library> library = cuda.libraries[handle];
    // At exit, this runs and checks the kernels that the program never waited for.
    cuda.drain_all_devices();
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
    for (const auto& [known_handle, known] : cuda.kernels) {
      if (known->library == library && known->symbol == name)
        return void(out(kernel) = known_handle);
    }
    cuda.kernels.try_emplace(out(kernel) = fresh_handle(), make_kernel(library, name));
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

KP_EXPORT void __cudaRegisterFatBinaryEnd(void*) {}
KP_EXPORT void __cudaUnregisterFatBinary(void* handle) { cudaLibraryUnload(handle); }

KP_EXPORT void __cudaRegisterFunction(void* handle, const void* host_function, char*,
                                      const char* name, int, void*, void*, void*, void*, int*) {
  call([&](Runtime& cuda) {
    cuda.kernels.try_emplace(host_function, make_kernel(cuda.libraries[handle], name));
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

}  // namespace kernelproof::sim::api
