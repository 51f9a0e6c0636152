// Runs scripts of accesses, fences and flags on the streams of two devices, as `flag_scripts FILE`.
// Prints where each script's memory begins. test_stream_oracle.py writes the file.
#include <fstream>
#include <vector>

#include "streams.h"

enum Verb { kLoad, kStore, kFence, kSet, kAwait };

struct Step {
  int verb, word, is_system;
};

__global__ void act(int* memory, const Step* steps, int count, int value) {
  for (int index = 0; index < count; ++index) {
    const auto [verb, word, is_system] = steps[index];
    int *const at = memory + word, seen = 0;
    if (verb == kLoad) asm volatile("ld.global.u32 %0, [%1];" : "=r"(seen) : "l"(at));
    if (verb == kStore) asm volatile("st.global.u32 [%0], %1;" ::"l"(at), "r"(value + index));
    if (verb == kFence) is_system ? __threadfence_system() : __threadfence();
    if (verb == kSet) is_system ? atomicExch_system(at, 1) : atomicExch(at, 1);
    while (verb == kAwait && !seen) seen = is_system ? atomicOr_system(at, 0) : atomicOr(at, 0);
  }
}

int main(int, char** arguments) {
  constexpr int kStreams = 4, kWords = 64;
  std::ifstream file(arguments[1]);
  cudaStream_t streams[kStreams];
  for (int index = kStreams; index--;) OK(cudaSetDevice(index % 2)), streams[index] = new_stream();
  OK(cudaSetDevice(1)), OK(cudaDeviceEnablePeerAccess(0, 0));
  for (int launches; file >> launches;) {
    OK(cudaSetDevice(0));
    int* const memory = device_array<int>(kWords);
    OK(cudaMemset(memory, 0, kWords * sizeof(int)));
    std::printf("%zu\n", reinterpret_cast<size_t>(memory));
    struct Launch {
      int stream, after, count;
      Step* steps;
    };
    std::vector<Launch> all(launches);
    for (auto& [stream, after, count, on_device] : all) {
      file >> stream >> after >> count;
      std::vector<Step> steps(count + 1);
      for (int at = 0; at < count; ++at)
        file >> steps[at].verb >> steps[at].word >> steps[at].is_system;
      on_device = device_array<Step>(steps.size());
      OK(cudaMemcpy(on_device, steps.data(), steps.size() * sizeof(Step), cudaMemcpyDefault));
    }
    OK(cudaDeviceSynchronize());
    std::vector<cudaEvent_t> ends;
    for (const auto& [stream, after, count, steps] : all) {
      OK(cudaSetDevice(stream % 2));
      if (after >= 0) OK(cudaStreamWaitEvent(streams[stream], ends[after]));
      act<<<1, 1, 0, streams[stream]>>>(memory, steps, count, 1000 * (ends.size() + 1));
      ends.push_back(recorded(streams[stream]));
    }
    for (int device : {0, 1}) OK(cudaSetDevice(device)), OK(cudaDeviceSynchronize());
  }
}
