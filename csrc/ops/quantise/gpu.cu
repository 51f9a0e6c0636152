#include "gpu/held_row.h"
#include "ops/quantise/params.h"

namespace kp::gpu {

constexpr unsigned kMostParts = 1024;  // blocks that each find a part's amax

KP_DEVICE int size_bits(float x) { return __float_as_int(x) & INT32_MAX; }

KP_DEVICE void store_over(float scale, AnyRow out, const Eight& x, int64_t left) {
  const float inverse = 1 / scale;
  store({Float::fp8, out.data}, Eight::of([&](int i) { return x[i] * inverse; }), left);
}

__global__ __launch_bounds__(kHoldingThreads) void quantise_groups(const QuantiseParams p) {
  for_held_rows(p.rows * p.groups, most<int64_t>(p.width, 1), [&](int64_t index, int64_t width) {
    const int64_t row = p.groups > 1 ? index / p.groups : index, group = index - row * p.groups;
    const AnyRow input = p.input[row] + group * p.width, out = p.out[row] + group * p.width;
    const auto read = [&](int64_t column, int64_t left) { return load(input + column, left); };
    HeldRow<decltype(read)> held(least(width, p.width), read);
    const float scale = p.scale_for(held.template reduce<int>(Max{}, size_bits));
    if (width > 0 && threadIdx.x == 0) p.scale_of(row, group) = scale;
    held.each([&](int64_t column, int64_t left, const Eight& x) {
      store_over(scale, out + column, x, left);
    });
  });
}

struct TensorAmax : QuantiseParams {
  int* parts;
  unsigned part_count;
};

__global__ __launch_bounds__(kSweepThreads) void measure_parts(const TensorAmax p) {
  const int64_t each = divide_up(p.width, 8);
  int amax = 0;
  for (const int64_t part : along_x(p.rows * each)) {
    const int64_t row = part / each, column = 8 * (part - row * each);
    const Eight x = load(p.input[row] + column, p.width - column);
#pragma unroll
    for (int i = 0; i < 8; ++i) amax = most(amax, size_bits(x[i]));
  }
  amax = block_reduce(amax, Max{}, 0);
  if (threadIdx.x == 0) p.parts[blockIdx.x] = amax;
}

__global__ __launch_bounds__(kSweepThreads) void choose_scale(const TensorAmax p) {
  int amax = 0;
  for (const int64_t part : along_x(p.part_count)) amax = most(amax, p.parts[part]);
  amax = block_reduce(amax, Max{}, 0);
  if (threadIdx.x == 0) p.scale_of(0, 0) = p.scale_for(amax);
}

// A thread takes a few rows, which repays its load of the scale.
__global__ __launch_bounds__(kSweepThreads) void quantise_all(const QuantiseParams p) {
  const float scale = p.scale_of(0, 0);
  for (const int64_t row : along_y(p.rows)) {
    for (const int64_t part : along_x(divide_up(p.width, 8))) {
      const int64_t left = p.width - 8 * part;
      store_over(scale, p.out[row] + 8 * part, load(p.input[row] + 8 * part, left), left);
    }
  }
}

}  // namespace kp::gpu

int64_t kp::quantise_scratch_bytes(const QuantiseParams& p) {
  return p.kind == QuantiseParams::Scale::of_tensor ? gpu::kMostParts * sizeof(int) : 0;
}

void kp::quantise(const QuantiseParams& p, const Context& context) {
  using namespace gpu;
  const Launcher launch(p.op, context);
  if (p.kind == QuantiseParams::Scale::of_group) {
    return launch(quantise_groups, holding(p.rows * p.groups, p.width), p);
  }
  const int64_t eights = divide_up(p.width, 8);
  if (p.kind == QuantiseParams::Scale::of_tensor) {
    const unsigned parts = least(blocks_for(p.rows * eights, 4 * kSweepThreads), kMostParts);
    const TensorAmax amax{p, static_cast<int*>(context.scratch), parts};
    launch(measure_parts, {parts, kSweepThreads}, amax);
    launch(choose_scale, {1, kSweepThreads}, amax);
  }
  if (p.rows * eights > 0) launch(quantise_all, sweep(eights, divide_up(p.rows, 2)), p);
}
