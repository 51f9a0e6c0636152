// The runtime's rules, as NVIDIA documents them: `runtime NAME` checks its own results. Where
// hardware would give either of two answers, the simulator must give the one that shows a mistake.
#include <fstream>
#include <iostream>
#include <thread>

#include "expect.h"

#define FAILS(error, ...) \
  EXPECT((__VA_ARGS__) == cudaError##error && cudaGetLastError() == cudaError##error)
#define LAUNCH_FAILS(error, ...) \
  __VA_ARGS__;                   \
  EXPECT(cudaGetLastError() == cudaError##error)

// Appends a digit, so that the number tells which kernels ran, and in which order.
__global__ void append(int* number, int digit) { *number = *number * 10 + digit; }
__global__ void __launch_bounds__(64) nothing() {}
__global__ void stop() { __trap(); }
__global__ void use_shared(int* out, int words) {
  extern __shared__ int tile[];
  tile[words - 1] = words;
  *out = tile[words - 1];
}

int* pinned_zero() {
  int* number;
  OK(cudaMallocHost(&number, sizeof(int)));
  return &(*number = 0);
}

cudaStream_t new_stream(unsigned flags = cudaStreamNonBlocking) {
  cudaStream_t stream;
  OK(cudaStreamCreateWithFlags(&stream, flags));
  return stream;
}

cudaEvent_t recorded(cudaStream_t stream) {
  cudaEvent_t event;
  OK(cudaEventCreate(&event));
  OK(cudaEventRecord(event, stream));
  return event;
}

int fetch(const int* number) {
  int copy;
  OK(cudaMemcpy(&copy, number, sizeof copy, cudaMemcpyDeviceToHost));
  return copy;
}

SCENARIO(work_runs_only_when_awaited) {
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

SCENARIO(unordered_streams_run_out_of_order) {
  int* number = pinned_zero();
  append<<<1, 1, 0, new_stream()>>>(number, 1);
  append<<<1, 1, 0, new_stream()>>>(number, 2);
  OK(cudaDeviceSynchronize());
  EXPECT(*number == 21);
}

SCENARIO(the_legacy_stream_orders_blocking_streams) {
  int* number = pinned_zero();
  const cudaStream_t last = new_stream(cudaStreamDefault);
  append<<<1, 1, 0, new_stream(cudaStreamDefault)>>>(number, 1);
  append<<<1, 1, 0, new_stream()>>>(number, 9);
  append<<<1, 1, 0, cudaStreamLegacy>>>(number, 2);
  append<<<1, 1, 0, last>>>(number, 3);
  OK(cudaStreamSynchronize(last));
  EXPECT(*number == 123);
}

SCENARIO(an_event_orders_what_came_before_it) {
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
  EXPECT(*number == 123 && milliseconds == 0);
}

SCENARIO(asynchronous_copies_read_pinned_memory_late) {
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

SCENARIO(a_copy_from_the_host_blocks_but_a_fill_does_not) {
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

SCENARIO(each_thread_has_its_device_and_its_stream) {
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
  OK(cudaMallocManaged(&managed, 4));
  OK(cudaStreamAttachMemAsync(nullptr, managed));
  FAILS(InvalidValue, cudaStreamAttachMemAsync(nullptr, number));
  OK(cudaDeviceSetLimit(cudaLimitStackSize, 4096));
  OK(cudaDeviceGetLimit(&threshold, cudaLimitStackSize));
  EXPECT(threshold == 4096);
}

template <class Work>
cudaGraph_t captured(cudaStream_t stream, Work work) {
  cudaGraph_t graph;
  OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  work();
  OK(cudaStreamEndCapture(stream, &graph));
  return graph;
}

SCENARIO(a_graph_replays_what_was_captured) {
  int* number = pinned_zero();
  const cudaStream_t stream = new_stream(), branch = new_stream();
  const auto with_digit = [&](int digit) {
    return captured(stream, [&] {
      append<<<1, 1, 0, stream>>>(number, digit);
      OK(cudaStreamWaitEvent(branch, recorded(stream)));
      append<<<1, 1, 0, branch>>>(number, 2);
      OK(cudaStreamWaitEvent(stream, recorded(branch)));
    });
  };
  cudaGraphExec_t executable;
  OK(cudaGraphInstantiate(&executable, with_digit(1)));
  OK(cudaDeviceSynchronize());
  EXPECT(*number == 0);
  OK(cudaGraphLaunch(executable, stream));
  OK(cudaGraphLaunch(executable, stream));
  cudaGraphExecUpdateResultInfo result;
  OK(cudaGraphExecUpdate(executable, with_digit(7), &result));
  FAILS(GraphExecUpdateFailure, cudaGraphExecUpdate(executable, captured(stream, [] {}), &result));
  OK(cudaGraphLaunch(executable, stream));
  OK(cudaStreamSynchronize(stream));
  EXPECT(*number == 121272);
}

SCENARIO(a_graph_may_hold_its_own_scratch) {
  int *number = pinned_zero(), *scratch;
  const cudaStream_t stream = new_stream();
  cudaGraphExec_t executable;
  OK(cudaGraphInstantiate(&executable, captured(stream, [&] {
    OK(cudaMallocAsync(&scratch, 4, stream));
    OK(cudaMemcpyAsync(scratch, number, 4, cudaMemcpyDefault, stream));
    append<<<1, 1, 0, stream>>>(scratch, 5);
    OK(cudaMemcpyAsync(number, scratch, 4, cudaMemcpyDefault, stream));
    OK(cudaFreeAsync(scratch, stream));
  })));
  for (int replay = 0; replay < 3; ++replay) OK(cudaGraphLaunch(executable, stream));
  OK(cudaStreamSynchronize(stream));
  EXPECT(*number == 555);
}

SCENARIO(what_a_graph_cannot_hold_spoils_the_capture) {
  const cudaStream_t stream = new_stream(cudaStreamDefault), branch = new_stream();
  const auto ends_with = [&](cudaError_t error, auto work) {
    cudaGraph_t graph;
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    work();
    return cudaStreamEndCapture(stream, &graph) == error && cudaGetLastError() == error && !graph;
  };
  constexpr cudaError_t kSpoiled = cudaErrorStreamCaptureInvalidated;
  void* memory;
  EXPECT(ends_with(kSpoiled, [&] { FAILS(StreamCaptureUnsupported, cudaMalloc(&memory, 4)); }));
  EXPECT(ends_with(kSpoiled, [&] { FAILS(StreamCaptureUnsupported, cudaDeviceSynchronize()); }));
  EXPECT(
      ends_with(kSpoiled, [&] { FAILS(StreamCaptureUnsupported, cudaStreamSynchronize(stream)); }));
  EXPECT(ends_with(kSpoiled, [&] {
    LAUNCH_FAILS(StreamCaptureImplicit, nothing<<<1, 1, 0, cudaStreamLegacy>>>());
  }));
  EXPECT(ends_with(cudaErrorStreamCaptureUnjoined, [&] {
    OK(cudaStreamWaitEvent(branch, recorded(stream)));
    nothing<<<1, 1, 0, branch>>>();
  }));
  FAILS(StreamCaptureUnsupported,
        cudaStreamBeginCapture(cudaStreamLegacy, cudaStreamCaptureModeGlobal));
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
  scenarios["lacking_call"] = [] { cudaFreeArray(nullptr), std::puts("went on"); };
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
