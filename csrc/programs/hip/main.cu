// test_hip: the attention of xllm_attention.so, behind the file protocol.
#include <hip/hip_runtime.h>

#include <memory>
#include <stdexcept>

#include "programs/protocol.h"

namespace kp::program {
namespace {

void check(hipError_t status, const std::string& step) {
  if (status == hipSuccess) return;
  const bool has_no_device = status == hipErrorNoDevice;
  throw std::runtime_error(step + " failed with " + std::to_string(status) + ": " +
                           hipGetErrorString(status) +
                           (has_no_device ? ". Is this user in the render and video groups?" : ""));
}

struct Free {
  void operator()(char* memory) const { (void)hipFree(memory); }
};
using DeviceMemory = std::unique_ptr<char, Free>;

DeviceMemory allocate(int64_t bytes) {
  char* memory = nullptr;
  check(hipMalloc(&memory, bytes), "hipMalloc of " + std::to_string(bytes) + " bytes");
  return DeviceMemory(memory);
}

DeviceMemory upload(const Problem& problem, const char* name, int64_t bytes) {
  DeviceMemory memory = allocate(bytes);
  read_input(problem, name, [&](int64_t offset, const char* data, int64_t count) {
    check(hipMemcpy(memory.get() + offset, data, count, hipMemcpyHostToDevice), "hipMemcpy");
  });
  return memory;
}

int device_count() {
  int count = 0;
  check(hipGetDeviceCount(&count), "hipGetDeviceCount");
  return count;
}

AttentionParams params_of(const Problem& problem) {
  if (problem.head_dim % 8 || problem.head_dim > kMaxHeadSize) {
    throw std::runtime_error("HEAD_DIM is " + std::to_string(problem.head_dim) +
                             ", expected a multiple of 8 up to " + std::to_string(kMaxHeadSize));
  }
  AttentionParams p{};
  p.dtype = problem.dtype;
  p.mask = problem.mask;
  p.head_size = p.value_size = problem.head_dim;
  p.batch = problem.batch;
  p.q_heads = problem.heads;
  p.kv_heads = problem.kv_heads;
  p.q_tokens = problem.q_len;
  p.max_keys = problem.kv_len;
  p.scale = 1 / std::sqrt(static_cast<double>(problem.head_dim));
  p.v_column_stride = size_of(problem.dtype);
  return p;
}

std::vector<char> attend(const Problem& problem) {
  AttentionParams p = params_of(problem);
  if (const int count = device_count(); problem.device >= count) {
    throw std::runtime_error("DEVICE_ID is " + std::to_string(problem.device) + ", and " +
                             std::to_string(count) + " devices are visible");
  }
  check(hipSetDevice(problem.device), "hipSetDevice");
  const DeviceMemory q = upload(problem, "q.bin", problem.q_bytes());
  const DeviceMemory k = upload(problem, "k.bin", problem.kv_bytes());
  const DeviceMemory v = upload(problem, "v.bin", problem.kv_bytes());
  const DeviceMemory out = allocate(problem.q_bytes());
  const auto view = [size = size_of(problem.dtype)](const DeviceMemory& memory, Strides strides) {
    return HeadArray{memory.get(), strides.batch * size, strides.token * size, strides.head * size};
  };
  p.q = view(q, problem.q_strides());
  p.k = view(k, problem.kv_strides());
  p.v = view(v, problem.kv_strides());
  p.out = view(out, problem.q_strides());

  const DeviceMemory scratch = allocate(attention_scratch_bytes(p));
  Context context{};
  context.device = problem.device;
  context.scratch = scratch.get();
  attention(p, context);
  check(hipDeviceSynchronize(), "the kernel");

  std::vector<char> result(problem.q_bytes());
  check(hipMemcpy(result.data(), out.get(), result.size(), hipMemcpyDeviceToHost), "hipMemcpy");
  return result;
}

std::vector<std::string> device_names() {
  std::vector<std::string> names;
  for (int device = 0, count = device_count(); device < count; ++device) {
    char name[256];
    check(hipDeviceGetName(name, sizeof name, device), "hipDeviceGetName");
    names.push_back(name);
  }
  return names;
}

}  // namespace
}  // namespace kp::program

int main(int argc, char**) {
  return kp::program::run({"test_hip", kp::program::attend, kp::program::device_names}, argc);
}
