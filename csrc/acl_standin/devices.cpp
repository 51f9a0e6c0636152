// Starting and ending, the visible devices, and what a program leaves behind.
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <utility>

#include "acl_standin/runtime.h"

namespace kp::acl {
namespace {

constexpr int kDevices = 8;
constexpr int kLeakStatus = 70;

void require_running() {
  require(runtime().phase == Runtime::Phase::running, ACL_ERROR_UNINITIALIZE,
          "it was called before aclInit or after aclFinalize");
}

// The list ends at its first entry that names no device, and shows nothing unless it ascends.
std::vector<int> visible_devices() {
  const char* const variable = std::getenv("ASCEND_RT_VISIBLE_DEVICES");
  const std::string chosen = variable ? variable : "0,1,2,3,4,5,6,7";
  std::vector<int> devices;
  std::istringstream list(chosen);
  for (std::string id; std::getline(list, id, ',');) {
    if (id.size() != 1 || id[0] < '0' || id[0] >= '0' + kDevices) break;
    require(devices.empty() || devices.back() < id[0] - '0', ACL_ERROR_RT_NO_DEVICE,
            "ASCEND_RT_VISIBLE_DEVICES is '" + chosen + "', which does not ascend");
    devices.push_back(id[0] - '0');
  }
  require(!devices.empty(), ACL_ERROR_RT_NO_DEVICE,
          "ASCEND_RT_VISIBLE_DEVICES is '" + chosen + "', which names none of devices 0 to 7");
  return devices;
}

int physical(int32_t id) {
  require_running();
  const std::vector<int> devices = visible_devices();
  require(id >= 0 && static_cast<size_t>(id) < devices.size(), ACL_ERROR_RT_INVALID_DEVICEID,
          "there is no device " + std::to_string(id));
  return devices[id];
}

void announce() {
  static bool said = false;
  if (!std::exchange(said, true)) say("this runs on the CPU, not on an NPU");
}

using Counts = std::initializer_list<std::pair<size_t, const char*>>;

void add_leaks(std::string& found, Counts counts) {
  for (const auto& [count, kind] : counts) {
    if (count == 0) continue;
    found += (found.empty() ? "leaked " : ", ") + std::to_string(count) + " " + kind;
    found += count > 1 ? "s" : "";
  }
}

void add_leaked_handles(std::string& found, const Runtime& r) {
  add_leaks(found, {{r.tensors.live.size(), "tensor"},
                    {r.lists.live.size(), "tensor list"},
                    {r.int_arrays.live.size(), "int array"},
                    {r.scalars.live.size(), "scalar"},
                    {r.executors.live.size(), "executor"}});
}

std::string leaks() {
  const Runtime& r = runtime();
  std::string found;
  add_leaks(found, {{r.blocks.size(), "allocation"}, {r.streams.live.size(), "stream"}});
  add_leaked_handles(found, r);
  add_leaks(found, {{r.devices_in_use.size(), "device"}});
  return found;
}

// A program that is already failing keeps its own status and its own last line.
void check_finalized(int status, void*) {
  if (status != 0 || runtime().phase != Runtime::Phase::running) return;
  say("the program ended without aclFinalize");
  std::fflush(nullptr);
  _exit(kLeakStatus);
}

}  // namespace

Runtime& runtime() {
  static Runtime* const state = new Runtime;  // outlives the exit handler
  return *state;
}

void* new_handle() {
  static uintptr_t last = 0;
  return reinterpret_cast<void*>(last += 16);
}

int current_device() {
  require_running();
  require(runtime().devices_in_use.count(thread_device), ACL_ERROR_RT_CONTEXT_NULL,
          "this thread has no device: aclrtSetDevice comes first");
  return thread_device;
}

std::string chip_name() {
  const char* const chosen = std::getenv("ACL_STANDIN_CHIP");
  return std::string(chosen && *chosen ? chosen : "Ascend910B") + " stand-in";
}

}  // namespace kp::acl

using namespace kp::acl;

aclError aclInit(const char*) {
  return entry(__func__, [] {
    require(runtime().phase == Runtime::Phase::fresh, ACL_ERROR_REPEAT_INITIALIZE,
            "a process may call aclInit once");
    runtime().phase = Runtime::Phase::running;
    on_exit(check_finalized, nullptr);
  });
}

aclError aclFinalize() {
  return entry(__func__, [] {
    require_running();
    runtime().phase = Runtime::Phase::finalized;
    const std::string found = leaks();
    if (!found.empty()) say(found);
    require(found.empty(), ACL_ERROR_INVALID_PARAM, found);
  });
}

aclError aclrtGetDeviceCount(uint32_t* count) {
  return entry(__func__, [&] {
    require(count, ACL_ERROR_INVALID_PARAM, "count is null");
    *count = visible_devices().size();
  });
}

const char* aclrtGetSocName() {
  return entry_or_null(__func__, [] {
    static std::set<std::string> names;
    announce();
    return names.insert(chip_name()).first->c_str();
  });
}

aclError aclrtSetDevice(int32_t deviceId) {
  return entry(__func__, [&] {
    thread_device = physical(deviceId);
    runtime().devices_in_use.insert(thread_device);
    announce();
  });
}

aclError aclrtGetDevice(int32_t* deviceId) {
  return entry(__func__, [&] {
    require(deviceId, ACL_ERROR_INVALID_PARAM, "deviceId is null");
    const std::vector<int> devices = visible_devices();
    *deviceId = std::find(devices.begin(), devices.end(), current_device()) - devices.begin();
  });
}

aclError aclrtResetDevice(int32_t deviceId) {
  return entry(__func__, [&] {
    require(runtime().devices_in_use.erase(physical(deviceId)), ACL_ERROR_RT_CONTEXT_NULL,
            "device " + std::to_string(deviceId) + " is not in use");
  });
}

// For a verifier that has made a call and waited for its own stream: what the call left behind,
// which is then forgotten. The text is empty if there was nothing.
extern "C" __attribute__((visibility("default"))) const char* kernelproof_standin_take_leftovers() {
  thread_local std::string found;
  found.clear();
  entry(__func__, [] {
    Runtime& r = runtime();
    add_leaked_handles(found, r);
    r.tensors.live.clear(), r.lists.live.clear(), r.int_arrays.live.clear();
    r.scalars.live.clear(), r.executors.live.clear();
    size_t waiting = 0;
    for (auto& [handle, stream] : r.streams.live)
      waiting += std::exchange(stream.pending, {}).size();
    for (auto& [id, stream] : r.default_streams)
      waiting += std::exchange(stream.pending, {}).size();
    if (waiting) found += std::string(found.empty() ? "" : ", and ") + "left work on a stream";
    if (!r.bad_release.empty()) found = std::exchange(r.bad_release, "");
  });
  return found.c_str();
}
