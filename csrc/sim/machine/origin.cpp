#include "sim/machine/origin.h"

#include <gnu/libc-version.h>
#include <pthread.h>
#include <unwind.h>

#include <algorithm>
#include <cerrno>
#include <map>
#include <mutex>
#include <tuple>

#include "sim/machine/host_code.h"
#include "sim/machine/listing.h"
#include "sim/machine/python.h"
#include "sim/machine/text.h"

namespace kernelproof::sim {
namespace {

// Thrust without optimisation is some thirty calls deep.
constexpr size_t kMostFrames = 48, kMostLines = 3;

using Frames = std::vector<uint64_t>;  // from the innermost on, each within its instruction

struct Whereabouts {
  Frames frames;
  std::string python;
  bool is_only_a_start = false;

  bool operator<(const Whereabouts& other) const {
    return std::tie(frames, python, is_only_a_start) <
           std::tie(other.frames, other.python, other.is_only_a_start);
  }
};

class Origins {
 public:
  struct Entry {
    const Whereabouts* where;
    std::optional<std::string> lines, function;
  };

  // Never destroyed: programs call the runtime from their own destructors.
  static Origins& all() {
    static Origins& only = *new Origins;
    return only;
  }

  Origin number_of(Whereabouts where) {
    const auto [found, is_new] = numbers_.try_emplace(std::move(where), entries.size());
    if (is_new) entries.push_back({&found->first});
    return {found->second};
  }

  std::recursive_mutex mutex;
  std::vector<Entry> entries;

 private:
  Origins() {
    number_of({});
    pthread_atfork(nullptr, nullptr, [] { new (&all().mutex) std::recursive_mutex; });
  }

  std::map<Whereabouts, uint32_t> numbers_;
};

AddressRange code_around(void* function) {
  const auto code = HostCode::around(reinterpret_cast<uint64_t>(function));
  return code ? code->segment : AddressRange{};
}

// They end where Python's interpreter has called them, or the simulator, as it does a callback.
Frames frames_of_caller() {
  static const AddressRange own = code_around(reinterpret_cast<void*>(code_around));
  static const AddressRange python = code_around(reinterpret_cast<void*>(Py_IsInitialized));
  static const AddressRange libc = code_around(reinterpret_cast<void*>(gnu_get_libc_version));
  const auto add = [](_Unwind_Context* context, void* erased) {
    Frames& frames = *static_cast<Frames*>(erased);
    int has_faulted = 0;
    uint64_t address = _Unwind_GetIPInfo(context, &has_faulted);
    address -= !has_faulted;
    const bool is_own = own.holds(address, 1);
    if (python.holds(address, 1) || (is_own && !frames.empty())) return _URC_END_OF_STACK;
    if (!is_own && !libc.holds(address, 1)) frames.push_back(address);
    return frames.size() < kMostFrames ? _URC_NO_REASON : _URC_END_OF_STACK;
  };
  Frames frames;
  frames.reserve(kMostFrames);
  _Unwind_Backtrace(add, &frames);
  return Frames(frames.begin(), frames.end());
}

bool has_any(const std::string& name, std::initializer_list<const char*> parts) {
  return std::any_of(parts.begin(), parts.end(),
                     [&](const char* part) { return name.find(part) != name.npos; });
}

// Null for the system's libraries and the frameworks'.
std::optional<HostCode> programs_code_at(uint64_t address) {
  const std::optional<HostCode> code = HostCode::around(address);
  const bool is_foreign =
      code &&
      has_any(code->path, {"/libc.so", "/libstdc++", "/libpthread", "/ld-linux", "/libgomp",
                           "/libffi", "/libcuda", "/libamdhip", "linux-vdso", "/lib-dynload/",
                           "-packages/torch/", "-packages/numpy", "-packages/cuda/"});
  return is_foreign ? std::nullopt : code;
}

// nvcc turns a launch into a call of a function that bears the kernel's name and line, and that
// calls a stub. Neither says where the launch is.
std::string lines_of(const Whereabouts& where) {
  std::vector<std::string> lines;
  bool is_in_stub = false;
  for (const uint64_t address : where.frames) {
    const std::optional<HostCode> code = programs_code_at(address);
    if (!code) continue;
    for (const auto& [file, line] : code->lines_at(address)) {
      const bool was_in_stub = std::exchange(is_in_stub, has_any(file, {".stub.c"}));
      if (was_in_stub || is_in_stub || is_vendor_file(file)) continue;
      if (has_any(file, {"/usr/include/", "/torch/include/", "/pybind11/", "/nanobind/"})) continue;
      std::string next = text({file, ":", line});
      if (lines.empty() || lines.back() != next) lines.push_back(std::move(next));
    }
  }
  lines.resize(std::min(lines.size(), kMostLines));
  if (!where.python.empty()) lines.push_back(where.python);
  std::string joined;
  for (const std::string& line : lines) joined += (joined.empty() ? "" : ", called from ") + line;
  return joined;
}

// By its mangled name, whether a function is from the headers of C++ or CUDA.
bool is_wrapper(std::string_view symbol) {
  if (symbol.substr(0, 2) == "_Z") {
    symbol.remove_prefix(std::min(symbol.find_first_not_of("_ZLNK0123456789"), symbol.size()));
  }
  for (const std::string_view start : {"St", "gnu_cxx", "cuda", "__cuda", "hip", "thrust", "cub"}) {
    if (symbol.substr(0, start.size()) == start) return true;
  }
  return false;
}

std::string function_of(const Whereabouts& where) {
  for (const uint64_t address : where.frames) {
    const std::optional<HostCode> code = programs_code_at(address);
    if (!code) continue;
    const auto [symbol, offset] = code->function_at(address);
    if (is_wrapper(symbol)) continue;
    const std::string file = code->path.empty() ? program_invocation_name : code->path;
    const std::string place = symbol.empty()
                                  ? text({file, "+", hex(offset)})
                                  : text({demangled(symbol), "+", hex(offset), " in ", file});
    return place + " (build it with -g for the line)";
  }
  return "";
}

}  // namespace

Origin Origin::here(std::string python) {
  Frames frames = frames_of_caller();
  const std::lock_guard lock(Origins::all().mutex);
  return Origins::all().number_of({std::move(frames), std::move(python)});
}

Origin Origin::in_python(std::string python) {
  const std::lock_guard lock(Origins::all().mutex);
  return Origins::all().number_of({{}, std::move(python)});
}

Origin Origin::of_access() { return here(running_line_of_python()); }

Origin Origin::or_later() const {
  const std::lock_guard lock(Origins::all().mutex);
  Whereabouts where = *Origins::all().entries[number].where;
  where.is_only_a_start = true;
  return Origins::all().number_of(std::move(where));
}

bool Origin::is_only_a_start() const {
  const std::lock_guard lock(Origins::all().mutex);
  return Origins::all().entries[number].where->is_only_a_start;
}

std::string Origin::lines() const {
  const std::lock_guard lock(Origins::all().mutex);
  Origins::Entry& entry = Origins::all().entries[number];
  return entry.lines ? *entry.lines : entry.lines.emplace(lines_of(*entry.where));
}

std::string Origin::place() const {
  if (std::string known = lines(); !known.empty()) return known;
  const std::lock_guard lock(Origins::all().mutex);
  Origins::Entry& entry = Origins::all().entries[number];
  return entry.function ? *entry.function : entry.function.emplace(function_of(*entry.where));
}

std::string Origin::at_place() const {
  const std::string known = place();
  if (known.empty()) return "";
  return (is_only_a_start() ? "at or after " : "at ") + known;
}

}  // namespace kernelproof::sim
