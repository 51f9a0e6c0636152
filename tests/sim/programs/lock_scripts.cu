// Runs scripts of accesses, locks and flags, as `lock_scripts FILE WHO`. Their actors are blocks,
// warps, launches on a stream each, or streams with a launch for each step. Prints where each
// script's memory begins. test_lock_oracle.py writes the file.
#include <fstream>
#include <vector>

#include "streams.h"

enum Verb { kLoad, kStore, kLock, kUnlock, kSet, kAwait };
constexpr int kMostActors = 4, kMostSteps = 64, kWords = 64;

struct Script {
  int counts[kMostActors];
  struct {
    int verb, word;
  } steps[kMostActors][kMostSteps];
};

__device__ __forceinline__ void touch(int* at, int verb, int value) {
  if (verb == kLoad) asm volatile("ld.global.u32 %0, [%1];" : "=r"(value) : "l"(at));
  if (verb == kStore) asm volatile("st.global.u32 [%0], %1;" ::"l"(at), "r"(value));
}

__global__ void touch_alone(int* at, int verb, int value) { touch(at, verb, value); }

__global__ void act(int* memory, const Script* script, int first_actor, int begin, int end) {
  if (threadIdx.x % 32) return;
  const int actor = first_actor + blockIdx.x + threadIdx.x / 32;
  for (int index = begin; index < min(end, script->counts[actor]); ++index) {
    const auto [verb, word] = script->steps[actor][index];
    int* const at = memory + word;
    touch(at, verb, 1 + actor * kMostSteps + index);
    if (verb == kUnlock || verb == kSet) __threadfence(), atomicExch(at, verb == kSet);
    while (verb == kLock && atomicCAS(at, 0, 1)) continue;
    while (verb == kAwait && !*(volatile int*)at) continue;
    if (verb == kLock || verb == kAwait) __threadfence();
  }
}

int main(int, char** arguments) {
  std::ifstream file(arguments[1]);
  const std::string who = arguments[2];
  cudaStream_t streams[kMostActors];
  for (cudaStream_t& stream : streams) stream = new_stream();
  for (int actors; file >> actors;) {
    Script script{};
    for (int actor = 0; actor < actors; ++actor) {
      file >> script.counts[actor];
      for (int at = 0; at < script.counts[actor]; ++at)
        file >> script.steps[actor][at].verb >> script.steps[actor][at].word;
    }
    int* const memory = device_array<int>(kWords);
    Script* const on_device = device_array<Script>(1);
    OK(cudaMemset(memory, 0, kWords * sizeof(int)));
    OK(cudaMemcpy(on_device, &script, sizeof script, cudaMemcpyDefault));
    OK(cudaDeviceSynchronize());
    std::printf("%zu\n", reinterpret_cast<size_t>(memory));
    if (who == "blocks") act<<<actors, 1>>>(memory, on_device, 0, 0, kMostSteps);
    if (who == "warps") act<<<1, 32 * actors>>>(memory, on_device, 0, 0, kMostSteps);
    for (int actor = 0; actor < actors; ++actor) {
      const cudaStream_t stream = streams[actor];
      if (who == "launches") act<<<1, 1, 0, stream>>>(memory, on_device, actor, 0, kMostSteps);
      for (int at = 0, end; who == "streams" && at < script.counts[actor]; at = end) {
        const auto [verb, word] = script.steps[actor][at];
        for (end = at + 1; verb == kLock && script.steps[actor][end - 1].verb != kUnlock;) ++end;
        if (verb >= kLock) {
          act<<<1, 1, 0, stream>>>(memory, on_device, actor, at, end);
        } else if (verb == kStore && at % 2) {
          OK(cudaMemsetAsync(memory + word, 1 + actor * kMostSteps + at, sizeof(int), stream));
        } else {
          touch_alone<<<1, 1, 0, stream>>>(memory + word, verb, 1 + actor * kMostSteps + at);
        }
      }
    }
    OK(cudaDeviceSynchronize());
  }
}
