// What the programs about streams and graphs share.
#pragma once

#include "expect.h"

#define FAILS(error, ...) \
  EXPECT((__VA_ARGS__) == cudaError##error && cudaGetLastError() == cudaError##error)
#define LAUNCH_FAILS(error, ...) \
  __VA_ARGS__;                   \
  EXPECT(cudaGetLastError() == cudaError##error)

// Appends a digit, so that the number tells which kernels ran, and in which order.
__global__ void append(int* number, int digit) { *number = *number * 10 + digit; }
__global__ void __launch_bounds__(64) nothing() {}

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
