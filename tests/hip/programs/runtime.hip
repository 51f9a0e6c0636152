// A program as users write them, and the runtime calls around it. Its argument is twins.hsaco.
#include <hip/hip_fp16.h>

#include <cassert>
#include <cstring>
#include <numeric>
#include <vector>

#include "expect.h"

__device__ int counter = 5;
__constant__ float table[4];
__managed__ int managed = 7;

__global__ void add_one(int* x, int n) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) ++x[i];
}

__global__ void use_variables(float* out) {
  out[threadIdx.x] = table[threadIdx.x % 4] * counter + managed;
  __syncthreads();
  if (threadIdx.x == 0) managed = 9;
}

// Its pointer may lead to any of the three memories.
__device__ __noinline__ int element(const int* array, int index) { return array[index]; }
__device__ __noinline__ int fibonacci(int n) {
  return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}
__device__ int twice(int x) { return 2 * x; }
__device__ int square(int x) { return x * x; }
__device__ int (*functions[])(int) = {twice, square};

struct Table {
  int entries[24];
};

__global__ void call_functions(int* out, const int* in, Table by_value) {
  extern __shared__ int shared[];
  const int own = threadIdx.x + blockDim.x * threadIdx.y;
  int local[40];
  Vector<int, 16> registers;
  for (int i = 0; i < 40; ++i) local[i] = in[i] * own;
  for (int i = 0; i < 16; ++i) registers[i] = in[i] + own;
  registers[in[3]] = -1;
  shared[own] = own;
  __syncthreads();
  const int* choices[] = {local, shared, in};
  out[own] = element(choices[own % 3], own % 40) + fibonacci(own % 9) + functions[own % 2](own) +
             by_value.entries[own % 24] + registers[own % 16];
}

struct Totals {
  int sum, least, swapped;
  unsigned wrapped;
  unsigned long long bits;
  float single;
  double wide;
};

__device__ void contribute(Totals& totals, int own) {
  atomicAdd(&totals.sum, own);
  atomicMin(&totals.least, -own);
  for (int seen = 0, before; (before = atomicCAS(&totals.swapped, seen, seen + 2)) != seen;)
    seen = before;
  atomicInc(&totals.wrapped, 9u);
  atomicOr(&totals.bits, 1ull << own % 64);
  unsafeAtomicAdd(&totals.single, 0.5f);
  unsafeAtomicAdd(&totals.wide, 0.25);
}

__global__ void use_atomics(Totals* totals) {
  __shared__ Totals own_block;
  if (threadIdx.x == 0) own_block = {};
  __syncthreads();
  contribute(own_block, threadIdx.x);
  contribute(totals[0], threadIdx.x);
  __syncthreads();
  if (threadIdx.x == 0) totals[1] = own_block;
}

// The block that finishes last sums what the others wrote.
__global__ void hand_over(int* parts, unsigned* finished) {
  if (threadIdx.x) return;
  parts[blockIdx.x] = blockIdx.x;
  __threadfence();
  if (atomicAdd(finished, 1) != gridDim.x - 1) return;
  __threadfence();
  for (unsigned block = 1; block < gridDim.x; ++block) parts[0] += parts[block];
}

__global__ void speak(const __half* value, int limit) {
  if (threadIdx.x % 64 == 1)
    printf("thread %u of %s: %.2f %ld%%\n", unsigned(threadIdx.x), "speak", __half2float(*value),
           -1l << 40);
  assert(threadIdx.x < limit);
}

void check_kernels() {
  const float entries[] = {1, 2, 3, 4};
  float* floats = shared_array<float>(8);
  OK(hipMemcpyToSymbol(table, entries, sizeof entries));
  use_variables<<<1, 8>>>(floats);
  OK(hipDeviceSynchronize());
  EXPECT(floats[6] == 3 * 5 + 7 && managed == 9);

  int *in = shared_array<int>(40), *out = shared_array<int>(90);
  std::iota(in, in + 40, 0);
  Table by_value;
  std::iota(by_value.entries, by_value.entries + 24, 1000);
  call_functions<<<1, dim3(30, 3), 90 * sizeof(int)>>>(out, in, by_value);
  OK(hipDeviceSynchronize());
  const int fibonaccis[] = {0, 1, 1, 2, 3, 5, 8, 13, 21};
  for (int own = 0; own < 90; ++own) {
    EXPECT(out[own] == own % 40 * (own % 3 ? 1 : own) + fibonaccis[own % 9] +
                           own * (own % 2 ? own : 2) + 1000 + own % 24 +
                           (own % 16 == 3 ? -1 : own % 16 + own));
  }

  Totals* totals = shared_array<Totals>(2);
  use_atomics<<<1, 133>>>(totals);
  OK(hipDeviceSynchronize());
  for (const Totals& it : {totals[0], totals[1]}) {
    EXPECT(it.sum == 133 * 66 && it.least == -132 && it.swapped == 266 && it.wrapped == 3);
    EXPECT(it.bits == ~0ull && it.single == 66.5 && it.wide == 33.25);
  }

  hand_over<<<40, 64>>>(out, shared_array<unsigned>(1));
  OK(hipDeviceSynchronize());
  EXPECT(out[0] == 780);
}

void check_streams_and_graphs() {
  OK(hipSetDevice(1));
  int *x, found[100];
  hipStream_t first, second;
  hipEvent_t event;
  hipGraph_t graph;
  hipGraphExec_t executable;
  OK(hipMalloc(&x, sizeof found));
  OK(hipStreamCreateWithFlags(&first, hipStreamNonBlocking));
  OK(hipStreamCreate(&second));
  OK(hipEventCreateWithFlags(&event, hipEventDisableTiming | hipEventDisableSystemFence));
  OK(hipMemsetD32Async(x, 0x01020304, 100, first));
  OK(hipEventRecord(event, first));
  OK(hipStreamWaitEvent(second, event, 0));

  OK(hipStreamBeginCapture(first, hipStreamCaptureModeGlobal));
  add_one<<<2, 32, 0, first>>>(x, 100);
  OK(hipStreamEndCapture(first, &graph));
  OK(hipGraphInstantiate(&executable, graph, nullptr, nullptr, 0));
  for (int replay = 0; replay < 3; ++replay) OK(hipGraphLaunch(executable, second));
  OK(hipMemcpyWithStream(found, x, sizeof found, hipMemcpyDeviceToHost, second));
  EXPECT(found[0] == 0x01020307 && found[99] == 0x01020307);
  OK(hipFree(x));
  OK(hipSetDevice(0));
}

void check_modules(const char* path) {
  hipModule_t module;
  hipFunction_t function;
  EXPECT(hipModuleLoad(&module, "no such file") == hipErrorFileNotFound);
  OK(hipModuleLoad(&module, path));
  EXPECT(hipModuleGetFunction(&function, module, "absent") == hipErrorNotFound);
  OK(hipModuleGetFunction(&function, module, "past_the_end"));
  struct {
    int *out, *in, faulty;
  } arguments{shared_array<int>(128), shared_array<int>(128), 0};
  void* pointers[] = {&arguments.out, &arguments.in, &arguments.faulty};
  size_t bytes = sizeof arguments;
  void* extra[] = {HIP_LAUNCH_PARAM_BUFFER_POINTER, &arguments, HIP_LAUNCH_PARAM_BUFFER_SIZE,
                   &bytes, HIP_LAUNCH_PARAM_END};
  for (const bool packed : {false, true}) {
    arguments.in[127] = 41 + packed;
    OK(hipModuleLaunchKernel(function, 1, 1, 1, 128, 1, 1, 0, nullptr, packed ? nullptr : pointers,
                             packed ? extra : nullptr));
    OK(hipDeviceSynchronize());
    EXPECT(arguments.out[127] == 41 + packed);
  }
  OK(hipModuleUnload(module));
}

void check_limits() {
  hipDeviceProp_t chip;
  int blocks = 0;
  OK(hipGetDeviceProperties(&chip, 0));
  std::printf("%s has %zu KiB\n", chip.gcnArchName, chip.sharedMemPerBlock >> 10);
  EXPECT(chip.warpSize == 64 && chip.major == 9 && chip.maxThreadsDim[2] == 1024);
  OK(hipOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, add_one, 256,
                                                  chip.sharedMemPerBlock / 2));
  EXPECT(blocks == 2);
  (void)hipGetLastError();
  add_one<<<1, 64, chip.sharedMemPerBlock + 1>>>(nullptr, 0);
  EXPECT(hipGetLastError() == hipErrorInvalidValue);
  add_one<<<1 << 22, 1024>>>(nullptr, 0);
  EXPECT(!std::strcmp(hipGetErrorName(hipGetLastError()), "hipErrorInvalidConfiguration"));
}

int main(int, char** arguments) {
  __half* value = shared_array<__half>(1);
  *value = __float2half(1.5f);
  if (!std::strcmp(arguments[1], "assert")) {
    speak<<<1, 4>>>(value, 3);
    return hipDeviceSynchronize() != hipErrorAssert;
  }
  if (!std::strcmp(arguments[1], "lacking")) return hipIpcCloseMemHandle(value);
  if (!std::strcmp(arguments[1], "freed") || !std::strcmp(arguments[1], "elsewhere")) {
    int* x;
    OK(hipMalloc(&x, 4));
    OK(hipMemset(x, 0, 4));
    const bool corrected = arguments[2];
    const auto lose_access = [&] { return arguments[1][0] == 'f' ? hipFree(x) : hipSetDevice(1); };
    if (!corrected) OK(lose_access());
    add_one<<<1, 1>>>(x, 1);
    const hipError_t status = hipDeviceSynchronize();
    return corrected && status == hipSuccess ? lose_access() : status;
  }
  check_kernels();
  check_streams_and_graphs();
  check_modules(arguments[1]);
  check_limits();
  speak<<<1, 128>>>(value, 128);
  OK(hipDeviceSynchronize());
  return failures != 0;
}
