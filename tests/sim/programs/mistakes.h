// For programs whose scenarios make a mistake if they are built with -DFAULTY, and otherwise check
// their results. A second argument swaps the order in which independent work is issued.
#pragma once

#include "streams.h"

#ifdef FAULTY
constexpr bool faulty = true;
#else
constexpr bool faulty = false;
#endif

bool is_swapped;

template <class One, class Other>
void in_either_order(One one, Other other) {
  is_swapped ? (other(), one()) : (one(), other());
}

int* zeros(int count = 256) {
  int* const array = device_array<int>(count);
  OK(cudaMemset(array, 0, count * sizeof(int)));
  OK(cudaDeviceSynchronize());
  return array;
}

int* pinned_zeros(int count = 256) {
  int* array;
  OK(cudaMallocHost(&array, count * sizeof(int)));
  return static_cast<int*>(memset(array, 0, count * sizeof(int)));
}

// Once all work has ended.
void expect_result(const int* place, int due) {
  for (int device : {1, 0}) OK(cudaSetDevice(device)), OK(cudaDeviceSynchronize());
  EXPECT(faulty || fetch(place) == due);
}

int main(int count, char** arguments) {
  is_swapped = count > 2;
  scenarios.at(arguments[1])();
}
