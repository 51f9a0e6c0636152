// Finding the driver's calls by name, and its errors in words.
#include <dlfcn.h>

#include <cctype>
#include <filesystem>

#include "sim/abi/common/calls.h"
#include "sim/abi/common/twins.h"
#include "sim/abi/cuda/chip.h"

namespace kernelproof::sim::abi {
namespace {

// Where a later version of a call takes other arguments, the release that brought it.
int release_of(const std::string& call) {
  static const auto& releases =
      *new std::map<std::string, int>{{"cuCtxCreate_v3", 11040},
                                      {"cuCtxCreate_v4", 12050},
                                      {"cuCtxGetDevice_v2", 13000},
                                      {"cuCtxSynchronize_v2", 13000},
                                      {"cuGetProcAddress_v2", 12000},
                                      {"cuGraphAddDependencies_v2", 12030},
                                      {"cuGraphAddNode_v2", 12030},
                                      {"cuGraphExecUpdate_v2", 12000},
                                      {"cuGraphGetEdges_v2", 12030},
                                      {"cuGraphNodeGetDependencies_v2", 12030},
                                      {"cuGraphNodeGetDependentNodes_v2", 12030},
                                      {"cuGraphRemoveDependencies_v2", 12030},
                                      {"cuStreamGetCaptureInfo_v2", 11030},
                                      {"cuStreamGetCaptureInfo_v3", 12030},
                                      {"cuStreamGetCtx_v2", 12050},
                                      {"cuStreamUpdateCaptureDependencies_v2", 12030}};
  return releases.count(call) ? releases.at(call) : 0;
}

void* own_symbol(const std::string& name) {
  static void* const self = dlopen(kernelproof_sim_path(), RTLD_LAZY | RTLD_NOLOAD);
  void* const symbol = dlsym(self, name.c_str());
  dlerror();
  return symbol;
}

void* driver_call(const std::string& name, int release, bool on_own_stream) {
  for (const char* version : {"_v4", "_v3", "_v2", ""}) {
    const std::string call = name + version;
    if (name.compare(0, 2, "cu") || release < release_of(call) || !own_symbol(call)) continue;
    for (const char* suffix : {"_ptsz", "_ptds"}) {
      if (void* twin = on_own_stream ? own_symbol(call + suffix) : nullptr) return twin;
    }
    return own_symbol(call);
  }
  return nullptr;
}

// The runtime's name for the status, as the driver spells it.
std::string driver_name_of(Status status) {
  switch (status) {
    case Status::Success: return "CUDA_SUCCESS";
    case Status::MemoryAllocation: return "CUDA_ERROR_OUT_OF_MEMORY";
    case Status::InvalidKernelImage: return "CUDA_ERROR_INVALID_IMAGE";
    case Status::DeviceUninitialized: return "CUDA_ERROR_INVALID_CONTEXT";
    case Status::NoKernelImageForDevice: return "CUDA_ERROR_NO_BINARY_FOR_GPU";
    case Status::InvalidResourceHandle: return "CUDA_ERROR_INVALID_HANDLE";
    case Status::SymbolNotFound: return "CUDA_ERROR_NOT_FOUND";
    case Status::LaunchFailure: return "CUDA_ERROR_LAUNCH_FAILED";
    default: break;
  }
  const std::string_view name = cudaGetErrorName(status);
  if (name.substr(0, 4) != "cuda") return "";
  std::string spelt = "CUDA";
  for (const char letter : name.substr(4)) {
    if (std::isupper(letter)) spelt += '_';
    spelt += std::toupper(letter);
  }
  return spelt;
}

}  // namespace

// An unknown name is an answer and no failure: programs ask for whatever their headers have.
KP_EXPORT Status cudaGetDriverEntryPointByVersion(const char* name, void** function,
                                                  unsigned release, uint64_t flags, int* result) {
  constexpr uint64_t kPerThread = 2;
  if (!name || !function) return Status::InvalidValue;
  const bool on_own_stream = flags ? flags == kPerThread : thread().defaults_to_own_stream;
  *function = driver_call(name, release, on_own_stream);
  if (result) *result = !*function;
  return Status::Success;
}

KP_EXPORT Status cudaGetDriverEntryPoint(const char* name, void** function, uint64_t flags,
                                         int* result) {
  return cudaGetDriverEntryPointByVersion(name, function, 12000, flags, result);
}

KP_EXPORT Status cuGetProcAddress(const char* name, void** function, int release, uint64_t flags) {
  const Status status = cudaGetDriverEntryPointByVersion(name, function, release, flags, nullptr);
  return status == Status::Success && !*function ? Status::SymbolNotFound : status;
}

// The calls that NVIDIA does not document. Its compilers do without the tables that they ask for,
// but a runtime that could not be replaced stops here.
KP_EXPORT Status cuGetExportTable(const void** table, const char* id) {
  constexpr std::string_view kOfTheRuntime = "\x6B\xD5\xFB\x6C";  // how its id begins
  if (table) *table = nullptr;
  if (!id || std::string_view(id, kOfTheRuntime.size()) != kOfTheRuntime)
    return Status::NotSupported;
  Dl_info caller{};
  void* const program = dlopen(nullptr, RTLD_LAZY);
  void* object = nullptr;
  dladdr1(__builtin_return_address(0), &caller, &object, RTLD_DL_LINKMAP);
  std::error_code ignored;
  const char* const name =
      object == program || !caller.dli_fname ? "/proc/self/exe" : caller.dli_fname;
  const std::string path = std::filesystem::weakly_canonical(name, ignored);
  call([&](Runtime& cuda) { cuda.machine.journal.add_own_runtime(path); });
  return Status::NotSupported;
}

KP_EXPORT Status cuGetErrorName(Status status, const char** name) {
  const std::string spelt = driver_name_of(status);
  if (name) *name = spelt.empty() ? nullptr : kept_for_ever(spelt);
  return name && *name ? Status::Success : Status::InvalidValue;
}

KP_EXPORT Status cuGetErrorString(Status status, const char** words) {
  const Status latest = thread().latest.status;
  if (const Status known = cuGetErrorName(status, words); known != Status::Success) return known;
  *words = cudaGetErrorString(AsDriver{}.result(latest) == status ? latest : status);
  return Status::Success;
}

// The driver's log stays empty: an error's cause is in its words.
Status watch_log(void*, void*, void** handle) {
  if (handle) *handle = fresh_handle();
  return Status::Success;
}

Status stop_watching_log(void*) { return Status::Success; }

KP_DRIVER(watch_log, cuLogsRegisterCallback);
KP_DRIVER(stop_watching_log, cuLogsUnregisterCallback);
KP_PER_THREAD(cudaGetDriverEntryPoint, _ptsz);
KP_PER_THREAD(cudaGetDriverEntryPointByVersion, _ptsz);
KP_DRIVER(cudaGetDriverEntryPointByVersion, cuGetProcAddress_v2);

}  // namespace kernelproof::sim::abi
