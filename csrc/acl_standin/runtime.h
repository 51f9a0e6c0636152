// The stand-in's state: devices, their memory and streams, and the handles of aclnn.
//
// The rules that it holds a program to, and what breaking each gives:
// - Device memory is apart from the host's: a segmentation fault if the host touches it, and an
//   error for a copy of the wrong kind, past an allocation's end or on another device.
// - Work runs only at aclrtSynchronizeStream: NaN from a copy made too early, and 507015 if memory
//   was freed before the sync.
// - An executor runs once, by its own operator, with the workspace that it asked for and tensors
//   that still exist. A list owns its tensors, and no handle is released twice: 161002.
// - Tensors are aligned to 32 bytes, and within their storage: a null tensor.
// - Each operator's limits: 161002, or the code that its reference gives. An index out of range,
//   a slot given twice, or a causal mask that is not the 2048 x 2048 triangle: 507015. Attention's
//   version is the chip's: 361001.
// - Each thread sets a device, and a stream belongs to one device: 107002 or 107003.
// - Everything is released before aclFinalize, which else fails and lists the leaks. Without that
//   call, the exit status is 70.
// - ASCEND_RT_VISIBLE_DEVICES ascends, ends at its first bad entry, and is renumbered from 0:
//   207004 or 107001.
#pragma once

#include <aclnn/acl_meta.h>

#include <map>
#include <set>
#include <vector>

#include "acl_standin/entry.h"

namespace kp::acl {

using Shape = std::vector<int64_t>;

// The address that a program is given faults if the host touches it. The bytes lie elsewhere.
struct Block {
  int device;
  size_t size;
  char* bytes;
};

struct Stream {
  int device;
  std::vector<std::function<void()>> pending;  // nothing runs before a sync
};

struct Tensor {
  aclDataType type;
  aclFormat format;
  Shape shape, strides;
  const char* address;  // of its first element
  bool is_contiguous = true;
  size_t span = 0;  // in bytes
  bool is_in_list = false;
  const char* name = "a tensor";

  int64_t count() const;
  void measure();  // sets is_contiguous and span
};

struct Executor {
  std::string first_phase;
  int device;
  std::vector<const aclTensor*> tensors;  // must live until it is launched
  uint64_t workspace_bytes;
  std::function<void(const void* workspace)> run;
};

// No handle is given out twice, so one that is stale never names a newer object.
void* new_handle();

template <typename Object>
struct Handles {
  std::string kind;
  int code;  // for one that is not live
  std::map<const void*, Object> live = {};

  template <typename Handle = void>
  Handle* add(Object object) {
    void* const handle = new_handle();
    live.emplace(handle, std::move(object));
    return static_cast<Handle*>(handle);
  }

  Object& at(const void* handle) {
    require(handle, code == kBadArgument ? kNullArgument : code, "the " + kind + " is null");
    require(live.count(handle), code, "the " + kind + " was never created, or is already released");
    return live.at(handle);
  }

  Object take(const void* handle) {
    Object object = std::move(at(handle));
    live.erase(handle);
    return object;
  }
};

struct Runtime {
  enum class Phase { fresh, running, finalized } phase = Phase::fresh;
  std::string bad_release;  // callers seldom look at the status of one
  std::set<int> devices_in_use;
  std::map<const char*, Block> blocks;
  Handles<Stream> streams{"stream", ACL_ERROR_RT_STREAM_CONTEXT};
  std::map<int, Stream> default_streams;  // each device's null stream
  Handles<Tensor> tensors{"tensor", kBadArgument};
  Handles<std::vector<const aclTensor*>> lists{"tensor list", kBadArgument};
  Handles<Shape> int_arrays{"integer array", kBadArgument};
  Handles<int64_t> scalars{"scalar", kBadArgument};
  Handles<Executor> executors{"executor", kBadArgument};
};

Runtime& runtime();

// Devices are kept by their physical id.
inline thread_local int thread_device = -1;
int current_device();
std::string chip_name();
inline bool is_ascend_950() { return chip_name().rfind("Ascend950", 0) == 0; }

// The bytes behind a range that lies within one allocation of the current device.
char* device_bytes(const void* address, size_t size, int code, const std::string& what);

// Queues an executor's work, and releases it.
aclnnStatus second_phase(const char* function, const void* workspace, uint64_t workspace_bytes,
                         aclOpExecutor*, aclrtStream);

}  // namespace kp::acl
