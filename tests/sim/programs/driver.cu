// The driver's calls, alone and among the runtime's: `driver NAME IMAGE...` checks its own results.
#include <cuda.h>

#include <cstring>
#include <fstream>
#include <iterator>

#include "streams.h"

#define DONE(...) EXPECT((__VA_ARGS__) == CUDA_SUCCESS)

const char* image_path;  // of small.cu

std::string image() {
  std::ifstream file(image_path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

CUfunction square_in(const void* code) {
  CUmodule module;
  CUfunction function;
  OK(cudaFree(nullptr));
  DONE(cuModuleLoadData(&module, code));
  EXPECT(cuModuleGetFunction(&function, module, "cube") == CUDA_ERROR_NOT_FOUND);
  DONE(cuModuleGetFunction(&function, module, "_Z6squarePi"));
  return function;
}

SCENARIO(both_interfaces_share_memory_and_streams) {
  CUdeviceptr squares;
  CUfunction square = square_in(image().data());
  DONE(cuMemAlloc(&squares, 16));
  const cudaStream_t stream = new_stream();
  void* arguments[] = {&squares};
  DONE(cuLaunchKernel(square, 1, 1, 1, 4, 1, 1, 0, stream, arguments, nullptr));
  append<<<1, 1, 0, stream>>>((int*)squares + 3, 1);
  DONE(cuMemsetD16Async(squares, 0x0102, 2, stream));
  DONE(cuStreamSynchronize(stream));
  EXPECT(fetch((int*)squares + 3) == 91 && fetch((int*)squares) == 0x01020102);
  OK(cudaFree((void*)squares));
}

SCENARIO(a_linked_image_takes_its_arguments_in_one_buffer) {
  CUlinkState link;
  void* linked;
  DONE(cuLinkCreate(0, nullptr, nullptr, &link));
  DONE(cuLinkAddFile(link, CU_JIT_INPUT_FATBINARY, image_path, 0, nullptr, nullptr));
  DONE(cuLinkComplete(link, &linked, nullptr));
  const CUfunction square = square_in(linked);
  DONE(cuLinkDestroy(link));
  int* squares = device_array<int>(8);
  size_t bytes = sizeof squares;
  void* extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &squares, CU_LAUNCH_PARAM_BUFFER_SIZE, &bytes,
                   CU_LAUNCH_PARAM_END};
  DONE(cuLaunchKernel(square, 1, 1, 1, 8, 1, 1, 0, nullptr, nullptr, extra));
  EXPECT(fetch(squares + 7) == 49);
}

SCENARIO(a_context_is_the_runtimes_device) {
  CUcontext context, second;
  int device;
  DONE(cuInit(0));
  DONE(cuCtxGetCurrent(&context));
  EXPECT(!context);
  DONE(cuDevicePrimaryCtxRetain(&second, 1));
  DONE(cuCtxPushCurrent(second));
  OK(cudaGetDevice(&device));
  const CUdeviceptr array = (CUdeviceptr)device_array<int>(5);
  DONE(cuPointerGetAttribute(&context, CU_POINTER_ATTRIBUTE_CONTEXT, array + 4));
  EXPECT(device == 1 && context == second);
  DONE(cuCtxPopCurrent(nullptr));
  EXPECT(cuCtxGetDevice(&device) == CUDA_ERROR_INVALID_CONTEXT);
}

SCENARIO(the_drivers_errors_are_its_own) {
  const CUresult status =
      cuLaunchKernel(square_in(image().data()), 0, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr);
  const char *name, *words;
  DONE(cuGetErrorName(status, &name));
  DONE(cuGetErrorString(status, &words));
  EXPECT(!std::strcmp(name, "CUDA_ERROR_INVALID_VALUE") &&
         std::strstr(words, "a grid of (0, 1, 1)"));
  OK(cudaGetLastError());
}

SCENARIO(calls_are_found_by_name_and_release) {
  void *old, *current, *unknown;
  CUdriverProcAddressQueryResult found;
  DONE(cuGetProcAddress("cuCtxGetDevice", &old, 12000, 0, &found));
  DONE(cuGetProcAddress("cuCtxGetDevice", &current, 13000, 0, &found));
  DONE(cuGetProcAddress("cuMakeCoffee", &unknown, 13000, 0, &found));
  EXPECT(old && current && old != current && !unknown && found != CU_GET_PROC_ADDRESS_SUCCESS);
}

int main(int, char** argv) {
  image_path = argv[2];
  scenarios.at(argv[1])();
}
