// The runtime's rules, as NVIDIA documents them: `runtime NAME` checks its own results. Where
// hardware would give either of two answers, the simulator must give the one that shows a mistake.
#include <atomic>
#include <fstream>
#include <iostream>
#include <thread>

#include "streams.h"

__global__ void profile_if(int* out, bool profiles) {
  if (profiles) asm volatile("pmevent 1;");
  *out = 1;
}
__global__ void stop() { __trap(); }
__global__ void use_shared(int* out, int words) {
  extern __shared__ int tile[];
  tile[words - 1] = words;
  *out = tile[words - 1];
}

SCENARIO(work_runs_only_when_awaited) {  // host-race
  int* number = pinned_zero();
  const cudaStream_t one = new_stream(), other = new_stream();
  append<<<1, 1, 0, one>>>(number, 1);
  append<<<1, 1, 0, one>>>(number, 2);
  OK(cudaStreamSynchronize(other));
  OK(cudaStreamSynchronize(cudaStreamLegacy));
  EXPECT(*number == 0);
  OK(cudaStreamSynchronize(one));
  EXPECT(*number == 12);
}

SCENARIO(unordered_streams_run_out_of_order) {  // stream-race
  int* number = pinned_zero();
  append<<<1, 1, 0, new_stream()>>>(number, 1);
  append<<<1, 1, 0, new_stream()>>>(number, 2);
  OK(cudaDeviceSynchronize());
  EXPECT(*number == 21);
}

SCENARIO(the_legacy_stream_orders_blocking_streams) {  // stream-race, host-race
  int* number = pinned_zero();
  const cudaStream_t last = new_stream(cudaStreamDefault);
  append<<<1, 1, 0, new_stream(cudaStreamDefault)>>>(number, 1);
  append<<<1, 1, 0, new_stream()>>>(number, 9);
  append<<<1, 1, 0, cudaStreamLegacy>>>(number, 2);
  append<<<1, 1, 0, last>>>(number, 3);
  OK(cudaStreamSynchronize(last));
  EXPECT(*number == 123);
}

SCENARIO(an_event_orders_what_came_before_it) {  // stream-race, host-race
  int* number = pinned_zero();
  const cudaStream_t one = new_stream(), other = new_stream();
  append<<<1, 1, 0, one>>>(number, 1);
  const cudaEvent_t event = recorded(one);
  append<<<1, 1, 0, one>>>(number, 3);
  OK(cudaStreamWaitEvent(other, event));
  append<<<1, 1, 0, other>>>(number, 2);
  OK(cudaStreamSynchronize(other));
  EXPECT(*number == 12);

  const cudaEvent_t end = recorded(one);
  EXPECT(cudaEventQuery(end) == cudaErrorNotReady && cudaGetLastError() == cudaSuccess);
  while (cudaEventQuery(end) == cudaErrorNotReady) continue;
  float milliseconds = 1;
  OK(cudaEventElapsedTime(&milliseconds, event, end));
  EXPECT(*number == 123 && milliseconds == 1000);
}

SCENARIO(asynchronous_copies_read_pinned_memory_late) {  // host-race
  int *device = device_array<int>(2), *pinned = pinned_zero(), pageable = 1;
  const cudaStream_t stream = new_stream();
  OK(cudaMemcpyAsync(device, pinned, 4, cudaMemcpyDefault, stream));
  OK(cudaMemcpyAsync(device + 1, &pageable, 4, cudaMemcpyDefault, stream));
  *pinned = pageable = 7;
  OK(cudaStreamSynchronize(stream));
  EXPECT(fetch(device) == 7 && fetch(device + 1) == 1);
  OK(cudaMemcpyAsync(pinned, device + 1, 4, cudaMemcpyDefault, stream));
  EXPECT(*pinned == 7);
}

SCENARIO(a_copy_from_the_host_blocks_but_a_fill_does_not) {  // stream-race
  int *number = device_array<int>(1), *seen = pinned_zero(), four = 4;
  const cudaStream_t stream = new_stream();
  OK(cudaMemcpy(number, &four, 4, cudaMemcpyHostToDevice));
  OK(cudaMemset(number, 0, 4));
  OK(cudaMemcpyAsync(seen, number, 4, cudaMemcpyDeviceToHost, stream));
  OK(cudaStreamSynchronize(stream));
  EXPECT(*seen == 4 && fetch(number) == 0);
}

SCENARIO(host_functions_take_their_turn) {
  int* number = pinned_zero();
  const cudaStream_t stream = new_stream();
  append<<<1, 1, 0, stream>>>(number, 1);
  OK(cudaLaunchHostFunc(stream, [](void* at) { *(int*)at *= 3; }, number));
  OK(cudaStreamAddCallback(
      stream, [](cudaStream_t, cudaError_t, void* at) { ++*(int*)at; }, number, 0));
  append<<<1, 1, 0, stream>>>(number, 2);
  OK(cudaStreamDestroy(stream));
  FAILS(InvalidResourceHandle, cudaStreamSynchronize(stream));
  OK(cudaDeviceSynchronize());
  EXPECT(*number == 42);
}

SCENARIO(a_host_may_wait_for_a_callback_outside_the_runtime) {
  static std::atomic<int> seen;
  int* number = pinned_zero();
  const cudaStream_t stream = new_stream();
  for (int digit = 1; digit <= 3; ++digit) {
    append<<<1, 1, 0, stream>>>(number, digit);
    OK(cudaLaunchHostFunc(stream, [](void* at) { seen = *(int*)at; }, number));
    while (seen % 10 != digit) std::this_thread::yield();
  }
  EXPECT(seen == 123);
}

SCENARIO(a_host_may_spin_on_pinned_memory) {
  int* number = pinned_zero();
  append<<<1, 1>>>(number, 4);
  while (*(volatile int*)number != 4) std::this_thread::yield();
}

SCENARIO(streams_may_share_an_array_that_they_divide_or_only_read) {
  int *numbers = device_array<int>(3), *seen = pinned_zero();
  OK(cudaMemset(numbers, 0, 12));
  OK(cudaDeviceSynchronize());
  for (int part = 0; part < 2; ++part) {
    const cudaStream_t stream = new_stream();
    append<<<1, 1, 0, stream>>>(numbers + part, part + 1);
    OK(cudaMemcpyAsync(seen, numbers + 2, 4, cudaMemcpyDefault, stream));  // the same value
  }
  OK(cudaDeviceSynchronize());
  EXPECT(fetch(numbers) == 1 && fetch(numbers + 1) == 2);
}

SCENARIO(freeing_what_another_stream_uses) {  // stream-race
  int* number = device_array<int>(1);
  OK(cudaMemset(number, 0, 4));
  OK(cudaDeviceSynchronize());
  OK(cudaFreeAsync(number, new_stream()));
  append<<<1, 1, 0, new_stream()>>>(number, 1);
}

SCENARIO(the_l2_cache_takes_advice) {
  cudaDeviceProp chip;
  OK(cudaGetDeviceProperties(&chip, 0));
  EXPECT(chip.l2CacheSize == 40 << 20 && chip.persistingL2CacheMaxSize == 30 << 20);
  OK(cudaDeviceSetLimit(cudaLimitPersistingL2CacheSize, chip.persistingL2CacheMaxSize));
  cudaStreamAttrValue advice{};
  advice.accessPolicyWindow = {device_array<int>(8), 32, 1, cudaAccessPropertyPersisting};
  EXPECT(chip.accessPolicyMaxWindowSize >= 32);
  OK(cudaStreamSetAttribute(new_stream(), cudaStreamAttributeAccessPolicyWindow, &advice));
  OK(cudaCtxResetPersistingL2Cache());
}

SCENARIO(each_thread_has_its_device_and_its_stream) {  // host-race
  int* number = pinned_zero();
  OK(cudaSetDevice(1));
  append<<<1, 1, 0, cudaStreamPerThread>>>(number, 1);
  std::thread([&] {
    int device;
    OK(cudaGetDevice(&device));
    OK(cudaDeviceSynchronize());
    OK(cudaSetDevice(1));
    OK(cudaStreamSynchronize(cudaStreamPerThread));
    EXPECT(device == 0 && *number == 0);
  }).join();
  OK(cudaStreamSynchronize(cudaStreamPerThread));
  EXPECT(*number == 1);
}

SCENARIO(streams_and_memory_belong_to_a_device) {
  const cudaStream_t first = new_stream();
  OK(cudaSetDevice(1));
  FAILS(InvalidDevice, cudaSetDevice(2));
  LAUNCH_FAILS(InvalidResourceHandle, nothing<<<1, 1, 0, first>>>());
  cudaPointerAttributes attributes;
  OK(cudaPointerGetAttributes(&attributes, device_array<int>(4) + 3));
  EXPECT(attributes.device == 1 && attributes.type == cudaMemoryTypeDevice);
  cudaDeviceProp chip;
  OK(cudaGetDeviceProperties(&chip, 1));
  EXPECT(chip.major == 8 && chip.warpSize == 32 && chip.maxGridSize[1] == 65535);
  EXPECT(chip.sharedMemPerBlockOptin == 163 << 10 && chip.cooperativeLaunch);
}

SCENARIO(launch_limits) {
  LAUNCH_FAILS(InvalidConfiguration, append<<<0, 1>>>(nullptr, 0));
  LAUNCH_FAILS(InvalidConfiguration, append<<<1, 1025>>>(nullptr, 0));
  LAUNCH_FAILS(InvalidConfiguration, append<<<1, dim3(1, 1, 65)>>>(nullptr, 0));
  LAUNCH_FAILS(InvalidConfiguration, append<<<dim3(1, 65536), 1>>>(nullptr, 0));
  LAUNCH_FAILS(InvalidValue, nothing<<<1, 65>>>());
  int* out = device_array<int>(1);
  LAUNCH_FAILS(InvalidValue, use_shared<<<1, 1, 49156>>>(out, 1));
  constexpr auto kLimit = cudaFuncAttributeMaxDynamicSharedMemorySize;
  FAILS(InvalidValue, cudaFuncSetAttribute(use_shared, kLimit, 164 << 10));
  OK(cudaFuncSetAttribute(use_shared, kLimit, 100'000));
  use_shared<<<1, 1, 100'000>>>(out, 25'000);
  EXPECT(fetch(out) == 25'000);
  int blocks;
  OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, use_shared, 128, 50'000));
  EXPECT(blocks == 3);
}

SCENARIO(bad_pointers_are_refused) {
  int *array = device_array<int>(4), on_host[8];
  FAILS(InvalidValue, cudaMemcpy(on_host, array, 20, cudaMemcpyDeviceToHost));
  FAILS(InvalidValue, cudaMemcpy(on_host, array, 16, cudaMemcpyHostToDevice));
  FAILS(InvalidValue, cudaMemset(on_host, 0, 4));
  FAILS(InvalidValue, cudaFree(array + 1));
  OK(cudaFree(array));
  FAILS(InvalidValue, cudaFree(array));
  FAILS(MemoryAllocation, cudaMalloc(&array, 81ull << 30));
}

SCENARIO(pools_and_hints) {
  cudaMemPool_t pool;
  uint64_t threshold = 1 << 20;
  OK(cudaDeviceGetDefaultMemPool(&pool, 0));
  OK(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &threshold));
  int *number, *managed;
  OK(cudaMallocFromPoolAsync(&number, 4, pool, nullptr));
  OK(cudaMemset(number, 1, 4));
  EXPECT(fetch(number) == 0x01010101);
  cudaMemPool_t own, still_the_default;
  const cudaMemPoolProps properties{cudaMemAllocationTypePinned, {}, {cudaMemLocationTypeDevice}};
  OK(cudaMemPoolCreate(&own, &properties));
  OK(cudaDeviceGetDefaultMemPool(&still_the_default, 0));
  EXPECT(own != pool && still_the_default == pool);
  OK(cudaMallocFromPoolAsync(&number, 4, own, nullptr));
  OK(cudaMemPoolDestroy(own));
  FAILS(InvalidResourceHandle, cudaMemPoolDestroy(own));
  OK(cudaMallocManaged(&managed, 4));
  OK(cudaStreamAttachMemAsync(nullptr, managed));
  FAILS(InvalidValue, cudaStreamAttachMemAsync(nullptr, number));
  OK(cudaDeviceSetLimit(cudaLimitStackSize, 4096));
  OK(cudaDeviceGetLimit(&threshold, cudaLimitStackSize));
  EXPECT(threshold == 4096);
}

// The rest do not end well, each in its own way.
void a_trap_fails_its_device() {
  stop<<<1, 1>>>();
  OK(cudaGetLastError());
  FAILS(LaunchFailure, cudaDeviceSynchronize());
  void* memory;
  FAILS(LaunchFailure, cudaMalloc(&memory, 4));
  OK(cudaDeviceReset());
  OK(cudaMalloc(&memory, 4));
}

int main(int, char** argv) {
  scenarios["trap"] = a_trap_fails_its_device;
  scenarios["read_device_memory"] = [] { std::printf("%d", *(volatile int*)device_array<int>(1)); };
  scenarios["lacking_call"] = [] { FAILS(NotSupported, cudaFreeArray(nullptr)); };
  scenarios["describe"] = [] {
    cudaDeviceProp chip;
    OK(cudaGetDeviceProperties(&chip, 0));
    std::printf("%d.%d %d %zu", chip.major, chip.minor, chip.multiProcessorCount,
                chip.sharedMemPerBlockOptin >> 10);
    nothing<<<1, 1>>>();
  };
  scenarios["unknown_instruction"] = [] {
    int* number = device_array<int>(1);
    profile_if<<<1, 1>>>(number, false);
    EXPECT(fetch(number) == 1);
    profile_if<<<1, 1>>>(device_array<int>(1), true);
    FAILS(NotSupported, cudaDeviceSynchronize());
    append<<<1, 1>>>(number, 2);
    EXPECT(fetch(number) == 12);
  };
  scenarios["exit_5"] = [] { nothing<<<1, 1>>>(), std::exit(5); };
  scenarios["touch_little"] = [] {
    int* last = device_array<int>(15ull << 30) + (15ull << 30) - 1;
    OK(cudaMemset(last, 0, 4));
    append<<<1, 1>>>(last, 4);
    EXPECT(fetch(last) == 4);
    std::ifstream status("/proc/self/status");
    std::cout << status.rdbuf();
  };
  scenarios.at(argv[1])();
}
