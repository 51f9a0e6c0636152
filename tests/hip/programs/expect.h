// What the test programs share. A program prints each expectation that fails, and exits 1.
#pragma once

#include <hip/hip_runtime.h>

#include <cstdio>
#include <cstdlib>

inline int failures = 0;

#define EXPECT(condition)                                                   \
  do {                                                                      \
    if (!(condition) && failures++ < 20) {                                  \
      std::printf("%s:%d: not true: %s\n", __FILE__, __LINE__, #condition); \
    }                                                                       \
  } while (0)
#define OK(call) EXPECT((call) == hipSuccess)

template <typename T, int kSize>
using Vector = T __attribute__((ext_vector_type(kSize)));

// Zeros that both sides can reach.
template <typename T>
T* shared_array(size_t count) {
  T* items = nullptr;
  OK(hipMallocManaged(&items, count * sizeof(T)));
  __builtin_memset(items, 0, count * sizeof(T));
  return items;
}
