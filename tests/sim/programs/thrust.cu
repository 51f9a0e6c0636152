// Thrust's algorithms against the standard library's: `thrust NAME` checks its own results.
#include <thrust/copy.h>
#include <thrust/device_vector.h>
#include <thrust/extrema.h>
#include <thrust/reduce.h>
#include <thrust/sort.h>
#include <thrust/transform_reduce.h>
#include <cub/device/device_select.cuh>

#include <algorithm>
#include <functional>
#include <random>
#include <vector>

#include "expect.h"

std::vector<int> random_values() {
  std::vector<int> values(20'011);
  std::minstd_rand random;
  for (int& value : values) value = random() % 1000;
  return values;
}

template <class T>
std::vector<T> on_host(const thrust::device_vector<T>& values, size_t count) {
  std::vector<T> copy(count);
  thrust::copy_n(values.begin(), count, copy.begin());
  return copy;
}

struct IsOdd {
  __host__ __device__ bool operator()(int value) const { return value % 2; }
};

SCENARIO(selection_in_place) {
  std::vector<int> values = random_values();
  thrust::device_vector<int> on_device = values, count(1);
  size_t bytes = 0;
  OK(cub::DeviceSelect::If(nullptr, bytes, on_device.begin(), count.begin(), values.size(),
                           IsOdd()));
  OK(cub::DeviceSelect::If(device_array<char>(bytes), bytes, on_device.begin(), count.begin(),
                           values.size(), IsOdd()));
  values.erase(std::remove_if(values.begin(), values.end(), std::not_fn(IsOdd())), values.end());
  EXPECT(on_host(on_device, count[0]) == values);
}

struct ByLastDigit {
  __host__ __device__ bool operator()(int a, int b) const { return a % 10 < b % 10; }
};
struct Square {
  __host__ __device__ double operator()(int a) const { return double(a) * a; }
};

SCENARIO(merge_sort) {
  std::vector<int> values = random_values();
  thrust::device_vector<int> sorted(values);
  thrust::stable_sort(sorted.begin(), sorted.end(), ByLastDigit());
  std::stable_sort(values.begin(), values.end(), ByLastDigit());
  EXPECT(on_host(sorted, values.size()) == values);
}

SCENARIO(selection) {
  std::vector<int> values = random_values(), expected;
  thrust::device_vector<int> all(values), odd(values.size());
  const auto end = thrust::copy_if(all.begin(), all.end(), odd.begin(), IsOdd());
  std::copy_if(values.begin(), values.end(), std::back_inserter(expected), IsOdd());
  EXPECT(on_host(odd, end - odd.begin()) == expected);
}

SCENARIO(reductions) {
  const std::vector<int> values = random_values();
  const thrust::device_vector<int> all(values);
  double squares = 0;
  for (const int value : values) squares += Square()(value);
  EXPECT(thrust::transform_reduce(all.begin(), all.end(), Square(), 0., cuda::std::plus<>()) ==
         squares);
  EXPECT(thrust::max_element(all.begin(), all.end()) - all.begin() ==
         std::max_element(values.begin(), values.end()) - values.begin());
}

SCENARIO(sums_by_key) {
  std::vector<int> keys = random_values();
  std::sort(keys.begin(), keys.end());
  std::vector<double> expected(1000);
  for (const int key : keys) expected[key] += 0.5;
  thrust::device_vector<int> all(keys), distinct(1000);
  thrust::device_vector<double> halves(keys.size(), 0.5), sums(1000);
  thrust::reduce_by_key(all.begin(), all.end(), halves.begin(), distinct.begin(), sums.begin());
  EXPECT(on_host(sums, 1000) == expected);
}

int main(int, char** argv) { scenarios.at(argv[1])(); }
