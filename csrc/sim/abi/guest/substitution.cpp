// Takes the place of what LD_PRELOAD cannot reach, as each file is loaded and before its own code
// runs. A runtime that is linked in would talk to the driver through calls that NVIDIA does not
// document, so its entry points jump to ours. And NVIDIA's compilers are asked for line
// information, with which their machine code carries its PTX.
#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <utility>

#include "sim/abi/common/calls.h"
#include "sim/abi/guest/loaded_file.h"

namespace kernelproof::sim::abi {
namespace {

bool begins(std::string_view name, std::string_view stem) {
  return name.substr(0, stem.size()) == stem;
}

bool is_runtime_call(std::string_view name) {
  return begins(name, "cuda") || begins(name, "__cuda");
}

void jump(const Definition& from, void* to) {
#if defined(__x86_64__)
  uint8_t code[13] = {0x49, 0xBB, 0, 0, 0, 0, 0, 0, 0, 0, 0x41, 0xFF, 0xE3};  // by way of r11
  std::memcpy(code + 2, &to, sizeof to);
#else
  uint32_t code[4] = {0x58000050, 0xD61F0200};  // by way of x16
  std::memcpy(code + 2, &to, sizeof to);
#endif
  // A shorter function has padding up to the next, which is aligned as it is.
  if (from.bytes >= sizeof code || from.address % 16 == 0)
    overwrite(from.address, code, sizeof code);
}

void replace_runtime(const std::vector<Definition>& calls) {
  const auto has = [&](std::string_view name) {
    return std::any_of(calls.begin(), calls.end(), [&](const auto& it) { return it.name == name; });
  };
  // Only CUDA 12 has the first. An older runtime has neither, and is left to be refused.
  const bool is_12 = has("cudaGetDeviceProperties_v2");
  if (!has("__cudaRegisterFatBinary") || !(is_12 || has("cudaLibraryLoadData"))) return;
  const auto path = std::filesystem::path(kernelproof_sim_path())
                        .replace_filename(is_12 ? "libcudart.so.12" : "libcudart.so.13");
  void* const ours = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (!ours) return void(dlerror());
  for (const Definition& call : calls) {
    if (void* const own = dlsym(ours, std::string(call.name).c_str())) jump(call, own);
  }
  dlerror();
}

// nvrtcCompileProgram and nvJitLinkCreate take their options alike.
using Compile = int (*)(void* subject, int count, const char* const* options);

bool is_compiler_call(std::string_view name) {
  return name == "nvrtcCompileProgram" || name == "nvJitLinkCreate" ||
         begins(name, "__nvJitLinkCreate_");
}

constexpr size_t kMostCompilers = 64;
Compile real_compilers[kMostCompilers];
Compile first_nvrtc;

int with_line_information(Compile compile, void* subject, int count, const char* const* given) {
  std::vector<const char*> options(given, given + (given ? std::max(count, 0) : 0));
  for (const std::string_view option : options) {
    for (const char* has : {"-lineinfo", "--generate-line-info", "-G", "--device-debug", "-g"}) {
      if (option == has) return compile(subject, count, given);
    }
  }
  options.push_back("-lineinfo");
  return compile(subject, options.size(), options.data());
}

template <size_t... kSlots>
constexpr std::array<Compile, kMostCompilers> wrappers(std::index_sequence<kSlots...>) {
  return {[](void* subject, int count, const char* const* options) {
    return with_line_information(real_compilers[kSlots], subject, count, options);
  }...};
}

// Its table of symbols is changed, so that dlsym gives the wrapper too.
void wrap_compiler(const link_map& file, const Definition& call) {
  static size_t used = 0;  // the loader's lock guards it
  if (used == kMostCompilers) return;
  real_compilers[used] = reinterpret_cast<Compile>(call.address);
  if (!first_nvrtc && begins(call.name, "nvrtc")) first_nvrtc = real_compilers[used];
  const Compile wrapper = wrappers(std::make_index_sequence<kMostCompilers>())[used++];
  const uint64_t value = reinterpret_cast<uint64_t>(wrapper) - file.l_addr;
  overwrite(address_of(&call.entry->st_value), &value, sizeof value);
}

void substitute_in(const link_map& file) {
  if (needs(file, "libkernelproof_sim")) return;
  if (is_named(file, "libnvrtc.so") || is_named(file, "libnvJitLink.so")) {
    for_each_function(file, ".dynsym", is_compiler_call, [&](const auto& calls) {
      for (const Definition& call : calls) wrap_compiler(file, call);
    });
  } else if (is_named(file, "libcudart.so")) {  // NVIDIA's own, loaded by its path
    for_each_function(file, ".dynsym", is_runtime_call, replace_runtime);
  } else if (!needs(file, "libcudart.so")) {
    for_each_function(file, ".symtab", is_runtime_call, replace_runtime);
  }
}

}  // namespace

// The start-up code of every file calls this profiler's hook, if any library defines it.
KP_EXPORT void __gmon_start__() {
  Dl_info place;
  void* file = nullptr;
  const int error = errno;
  if (dladdr1(__builtin_return_address(0), &place, &file, RTLD_DL_LINKMAP) && file) {
    substitute_in(*static_cast<link_map*>(file));
  }
  errno = error;
}

// For a process that was started without the simulator, and has found no GPU. Kernels that were
// registered with NVIDIA's runtime by then stay unknown.
KP_EXPORT void kernelproof_sim_take_over() {
  for (auto* file = static_cast<link_map*>(dlopen(nullptr, RTLD_LAZY)); file; file = file->l_next) {
    substitute_in(*file);
    if (!is_named(*file, "libc10_cuda.so")) continue;
    // torch counts the devices only once, and may have found none.
    const auto counts = [](std::string_view name) {
      return name == "_ZN3c104cuda12device_countEv";
    };
    int (*const count)() = [] { return runtime().machine.devices; };
    for_each_function(*file, ".dynsym", counts, [&](const auto& calls) {
      for (const Definition& call : calls) jump(call, reinterpret_cast<void*>(count));
    });
  }
}

// For a program whose calls were bound before the library's table was changed.
KP_EXPORT int nvrtcCompileProgram(void* program, int count, const char* const* options) {
  const auto real =
      first_nvrtc ? first_nvrtc : reinterpret_cast<Compile>(dlsym(RTLD_NEXT, __func__));
  return with_line_information(real, program, count, options);
}

}  // namespace kernelproof::sim::abi
