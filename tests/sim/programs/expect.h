// Assertions for the test programs.
#pragma once

#include <cuda_runtime.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>

inline void expect(bool holds, const char* what, int line) {
  if (holds) return;
  std::fprintf(stderr, "line %d: expected %s (last error: %s)\n", line, what,
               cudaGetErrorString(cudaGetLastError()));
  std::exit(7);
}

#define EXPECT(...) expect((__VA_ARGS__), #__VA_ARGS__, __LINE__)
#define OK(...) EXPECT((__VA_ARGS__) == cudaSuccess)

template <class T>
T* device_array(size_t count) {
  T* array;
  OK(cudaMalloc(&array, count * sizeof(T)));
  return array;
}

// A program made of scenarios runs the one that its first argument names.
using Scenario = void (*)();
inline std::map<std::string, Scenario> scenarios;

#define SCENARIO(name)                                        \
  void name();                                                \
  const Scenario name##_registered = scenarios[#name] = name; \
  void name()
