// Runs our GEMM core as `gemm TYPE M N K [GROUP'S END...]`, on factors whose sums are exact in
// fp32.
#include <cuda_bf16.h>
#include <cuda_fp8.h>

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

template <class T, class OnHost>
void check(int m, int n, int k, std::vector<int> ends) {
  const auto factor = [] { return float(std::rand() % 5 - 2); };
  const auto scale = [] { return sizeof(T) == 1 ? 0.5f * (1 + std::rand() % 4) : 1; };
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
  for (int row = 0, group = 0; row < m; ++row) {
    while (group < ends.size() && ends[group] <= row) ++group;
    for (int column = 0; column < n; ++column) {
      float due = group < groups ? 0 : kUntouched;
      for (int at = 0; at < k && group < groups; ++at) {
        due += left[row * k + at] * right[(group * n + column) * k + at] *
               of_a[at / 128 * m + row] * of_b[(group * blocks + column / 128) * steps + at / 128];
      }
      EXPECT(out[row * n + column] == nv_bfloat16(due));
    }
  }
}

int main(int count, char** words) {
  std::vector<int> sizes;
  for (int at = 2; at < count; ++at) sizes.push_back(std::stoi(words[at]));
  const auto run =
      words[1] == std::string("fp8") ? check<Float8, __nv_fp8_e4m3> : check<BFloat, nv_bfloat16>;
  run(sizes[0], sizes[1], sizes[2], {sizes.begin() + 3, sizes.end()});
}
