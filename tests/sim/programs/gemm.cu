// Runs our GEMM core as `gemm TYPE DATA M N K [GROUP'S END...]`, and prints the results' mean error
// as a part of their size. DATA is `exact`, whose sums fp32 holds, `normal` or `positive`.
#include <cuda_bf16.h>
#include <cuda_fp8.h>

#include <random>
#include <vector>

#include "expect.h"
#include "gpu/cuda/gemm.h"
#include "gpu/launch.cu"

using namespace kp::gpu;

template <class T, class Draw>
T* filled(size_t count, Draw draw) {
  T* values;
  OK(cudaMallocManaged(&values, std::max<size_t>(count * sizeof(T), 1)));
  for (size_t at = 0; at < count; ++at) values[at] = T(draw());
  return values;
}

struct Sum {
  double value = 0, bound = 0;
};

// One wgmma adds 32 bytes of products to its sum. It cuts each of those terms, and then its result,
// to a few bits below the largest: 13 for FP8, and at least fp32's 23 otherwise.
template <class T>
Sum tensor_sum(const float* a, const float* b, int count) {
  constexpr int kTerms = 32 / sizeof(T);
  constexpr double kLastBit = sizeof(T) == 1 ? 0x1p-13 : 0x1p-23;
  const auto size = [](float x) { return std::max<double>(std::abs(x), 0x1p-6); };  // if subnormal
  Sum sum;
  for (int first = 0; first < count; first += kTerms) {
    double largest = std::abs(sum.value) + sum.bound;
    for (int at = first; at < std::min(first + kTerms, count); ++at) {
      sum.value += double{a[at]} * b[at], largest = std::max(largest, size(a[at]) * size(b[at]));
    }
    sum.bound += kLastBit * ((kTerms + 1) * largest + std::abs(sum.value) + sum.bound);
  }
  return sum;
}

template <class T, class OnHost>
void check(std::string data, int m, int n, int k, std::vector<int> ends) {
  constexpr bool kIsScaled = sizeof(T) == 1;
  const bool is_exact = data == "exact", is_positive = data == "positive";
  std::mt19937 random;
  const auto factor = [&, normal = std::normal_distribution<float>(0, 16)]() mutable {
    if (is_exact) return float(random() % 5) - 2;
    return is_positive ? std::abs(normal(random)) : normal(random);
  };
  const auto scale = [&] {
    return !kIsScaled ? 1 : is_exact ? 0.5f * (1 + random() % 4) : 0.01f + random() * 0x1p-37f;
  };
  const int groups = std::max<int>(ends.size(), 1), steps = (k + 127) / 128,
            blocks = (n + 127) / 128;
  const OnHost *a = filled<OnHost>(m * k, factor), *b = filled<OnHost>(groups * n * k, factor);
  const float *of_a = filled<float>(steps * m, scale),
              *of_b = filled<float>(groups * blocks * steps, scale);
  const int* on_device =
      ends.empty() ? nullptr : filled<int>(groups, [&, at = 0]() mutable { return ends[at++]; });
  constexpr float kUntouched = 1e9;
  auto* const out = filled<nv_bfloat16>(m * n, [&] { return kUntouched; });
  EXPECT(
      gemm<T, BFloat>(Launcher("gemm", {}), {a, b, out, m, n, k, groups, on_device, of_a, of_b}));
  OK(cudaDeviceSynchronize());

  const std::vector<float> left(a, a + m * k), right(b, b + groups * n * k);
  const int depth = kIsScaled ? 128 : k;  // of what the tensor cores sum
  double errors = 0, sizes = 0;
  for (int row = 0, group = 0; row < m; ++row) {
    while (group < ends.size() && ends[group] <= row) ++group;
    for (int column = 0; column < n; ++column) {
      Sum due{group < groups ? 0 : kUntouched};
      for (int at = 0; at < k && group < groups; at += depth) {
        const Sum part = tensor_sum<T>(&left[row * k + at], &right[(group * n + column) * k + at],
                                       std::min(depth, k - at));
        const double scales =
            of_a[at / 128 * m + row] * of_b[(group * blocks + column / 128) * steps + at / 128];
        due.value += part.value * scales;
        due.bound += part.bound * scales + 0x1p-23 * std::abs(due.value);
      }
      const float got = out[row * n + column], bound = is_exact ? 0 : due.bound;
      EXPECT(got >= float(nv_bfloat16(due.value - bound)));
      EXPECT(got <= float(nv_bfloat16(due.value + bound)));
      errors += got - due.value, sizes += std::abs(due.value);
    }
  }
  std::printf("%g\n", errors / sizes);
}

int main(int count, char** words) {
  std::vector<int> sizes;
  for (int at = 3; at < count; ++at) sizes.push_back(std::stoi(words[at]));
  const auto run =
      words[1] == std::string("fp8") ? check<Float8, __nv_fp8_e4m3> : check<BFloat, nv_bfloat16>;
  run(words[2], sizes[0], sizes[1], sizes[2], {sizes.begin() + 3, sizes.end()});
}
