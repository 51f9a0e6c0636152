// Streams and executors. Work runs as late as a device may run it: at the sync.
#include <utility>

#include "acl_standin/runtime.h"

namespace kp::acl {

static Stream& own_stream(aclrtStream handle) {
  const int device = current_device();
  if (!handle) return runtime().default_streams[device];
  Stream& stream = runtime().streams.at(handle);
  require(stream.device == device, ACL_ERROR_RT_STREAM_CONTEXT, "the stream is another device's");
  return stream;
}

static void launch(const std::string& function, aclOpExecutor* handle, const void* workspace,
                   uint64_t workspace_bytes, aclrtStream stream) {
  Executor executor = runtime().executors.take(handle);  // good for one run, even one that fails
  auto& pending = own_stream(stream).pending;
  require(executor.first_phase == function + "GetWorkspaceSize", kBadArgument,
          "the executor came from " + executor.first_phase);
  require(executor.device == current_device(), kBadArgument, "the executor is another device's");
  for (const aclTensor* tensor : executor.tensors) runtime().tensors.at(tensor);
  require(workspace_bytes >= executor.workspace_bytes, kBadArgument,
          "the workspace is smaller than GetWorkspaceSize asked for");
  device_bytes(workspace, workspace_bytes, kBadArgument, "the workspace");
  require(reinterpret_cast<uintptr_t>(workspace) % 32 == 0, kBadArgument,
          "the workspace is not aligned to 32 bytes");
  pending.push_back([run = std::move(executor.run), workspace] { run(workspace); });
}

aclnnStatus second_phase(const char* function, const void* workspace, uint64_t workspace_bytes,
                         aclOpExecutor* executor, aclrtStream stream) {
  const int status =
      entry(function, [&] { launch(function, executor, workspace, workspace_bytes, stream); });
  if (status) entry(__func__, [&] { runtime().executors.live.erase(executor); });  // if injected
  return status;
}

}  // namespace kp::acl

using namespace kp::acl;

aclError aclrtCreateStream(aclrtStream* stream) {
  return entry(__func__, [&] {
    require(stream, ACL_ERROR_INVALID_PARAM, "stream is null");
    *stream = runtime().streams.add({current_device(), {}});
  });
}

aclError aclrtSynchronizeStream(aclrtStream stream) {
  return entry(__func__, [&] {
    for (const auto& work : std::exchange(own_stream(stream).pending, {})) work();
  });
}

aclError aclrtDestroyStream(aclrtStream stream) {
  return entry(__func__, [&] {
    own_stream(stream);
    require(runtime().streams.take(stream).pending.empty(), ACL_ERROR_RT_PARAM_INVALID,
            "the stream still had work: aclrtSynchronizeStream comes first");
  });
}

aclnnStatus aclDestroyAclOpExecutor(aclOpExecutor* executor) {
  return entry(__func__, [&] { runtime().executors.take(executor); });
}
