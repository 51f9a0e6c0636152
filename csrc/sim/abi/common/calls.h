// The calls that others build on.
#pragma once

#include "sim/abi/common/runtime.h"

namespace kernelproof::sim::abi {

enum Direction { kHostToHost, kHostToDevice, kDeviceToHost, kDeviceToDevice, kInferred };

KP_EXPORT Status cudaMallocAsync(void** pointer, size_t bytes, void* stream);
KP_EXPORT Status cudaMemcpy(void* to, const void* from, size_t bytes, int direction);
KP_EXPORT Status cudaMemcpyAsync(void* to, const void* from, size_t bytes, int direction,
                                 void* stream);
KP_EXPORT Status cudaMemcpy2D(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                              size_t width, size_t height, int direction);
KP_EXPORT Status cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                                   size_t width, size_t height, int direction, void* stream);
KP_EXPORT Status cudaMallocPitch(void** pointer, size_t* pitch, size_t width, size_t height);
KP_EXPORT Status cudaStreamSynchronize(void* stream);
KP_EXPORT Status cudaStreamGetCaptureInfo_v2(void* stream, int* status, uint64_t* id, void** graph,
                                             const NodeHandle** frontier, size_t* count);
KP_EXPORT Status cudaEventCreateWithFlags(void** event, unsigned flags);
KP_EXPORT Status cudaDeviceSynchronize();
KP_EXPORT Status cudaDeviceReset();
KP_EXPORT Status cudaDeviceEnablePeerAccess(int peer, unsigned flags);
KP_EXPORT Status cudaDeviceDisablePeerAccess(int peer);
KP_EXPORT const char* cudaGetErrorName(Status status);
KP_EXPORT const char* cudaGetErrorString(Status status);
KP_EXPORT const char* kernelproof_sim_path();
KP_EXPORT Status kernelproof_sim_load(void** library, const char* image, size_t bytes);

// Callers may hold on to the text for ever.
const char* kept_for_ever(std::string text);

}  // namespace kernelproof::sim::abi
