#include "gpu/held_row.h"
#include "ops/quantise/params.h"

namespace kp::gpu {

constexpr unsigned kMostParts = 1024;  // blocks that each find a part's amax
constexpr int kRowsAtOnce = 4;

KP_DEVICE int greater_size(int bits, float x) { return most(bits, __float_as_int(x) & INT32_MAX); }

template <typename A>
KP_DEVICE void store_times(float inverse, AnyRow out, int64_t column, const Eight& x,
                           int64_t left) {
  A::store({Float::fp8, out.data}, column, Eight::of([&](int i) { return x[i] * inverse; }), left);
}

template <typename A>
__global__ __launch_bounds__(kHoldingThreads) void quantise_groups(const QuantiseParams p) {
  using Raw = typename A::Raw;
  for_held_rows(p.rows * p.groups, most<int64_t>(p.width, 1), [&](int64_t index, int64_t width) {
    const int64_t row = p.groups > 1 ? index / p.groups : index, group = index - row * p.groups;
    const AnyRow input = p.input[row] + group * p.width, out = p.out[row] + group * p.width;
    const auto fetch = [&](int64_t column, int64_t left) { return A::fetch(input, column, left); };
    const auto values = [&](const Raw& raw) { return A::widen(input.type, raw); };
    const HeldRow<A, Raw, decltype(fetch)> held(least(width, p.width), fetch);
    const auto add = [](int bits, float x) { return greater_size(bits, x); };
    const float scale = p.scale_for(held.template reduce<int>(Max{}, values, add));
    if (width > 0 && threadIdx.x == 0) p.scale_of(row, group) = scale;
    const float inverse = 1 / scale;
    held.each([&](int64_t column, int64_t left, const Raw& raw) {
      store_times<A>(inverse, out, column, values(raw), left);
    });
  });
}

// Calls visit(row, column, left, x) for this thread's part of a sweep over a few rows at a time.
template <typename A, typename Visit>
KP_DEVICE void each_eight(const QuantiseParams& p, const Visit& visit) {
  constexpr int kAtOnce = A::kIsPacked ? kRowsAtOnce : 1;
  for (const int64_t turn : along_y(divide_up(p.rows, kAtOnce))) {
    for (const int64_t part : along_x(divide_up(p.width, 8))) {
      const int64_t first = turn * kAtOnce, column = 8 * part;
      const auto left = [&](int k) { return first + k < p.rows ? p.width - column : 0; };
      typename A::Raw raw[kAtOnce];
#pragma unroll
      for (int k = 0; k < kAtOnce; ++k) raw[k] = A::fetch(p.input[first + k], column, left(k));
#pragma unroll
      for (int k = 0; k < kAtOnce; ++k) {
        visit(first + k, column, left(k), A::widen(p.input.type, raw[k]));
      }
    }
  }
}

// A tensor's scale comes from the amax of each of its parts.
struct TensorParams : QuantiseParams {
  int* parts;
  unsigned part_count;  // 0 if the scale is given
};

template <typename A>
__global__ __launch_bounds__(kSweepThreads) void measure_parts(const TensorParams p) {
  follow_earlier_launch();
  int amax = 0;
  each_eight<A>(p, [&](int64_t, int64_t, int64_t, const Eight& x) {
#pragma unroll
    for (int i = 0; i < 8; ++i) amax = greater_size(amax, x[i]);
  });
  amax = block_reduce(amax, Max{}, 0);
  if (thread_rank() == 0) p.parts[blockIdx.y * gridDim.x + blockIdx.x] = amax;
}

__global__ __launch_bounds__(kMostParts) void choose_scale(const TensorParams p) {
  follow_earlier_launch();
  const int amax = block_reduce(threadIdx.x < p.part_count ? p.parts[threadIdx.x] : 0, Max{}, 0);
  if (threadIdx.x == 0) p.scale_of(0, 0) = p.scale_for(amax);
}

template <typename A>
__global__ __launch_bounds__(kSweepThreads) void quantise_all(const TensorParams p) {
  follow_earlier_launch();
  const float scale = p.scale_of(0, 0);
  each_eight<A>(p, [&](int64_t row, int64_t column, int64_t left, const Eight& x) {
    store_times<A>(1 / scale, p.out[row], column, x, left);
  });
}

template <typename A>
void quantise_tensor(const Launcher& launch, TensorParams p) {
  Geometry all = sweep(divide_up(p.width, 8), divide_up(p.rows, kRowsAtOnce));
  if (p.kind == QuantiseParams::Scale::of_tensor) {
    Geometry some = all;
    some.block.y = kSweepThreads / some.block.x;  // whole teams
    some.grid.x = least(some.grid.x, kMostParts);
    some.grid.y = least(some.grid.y, kMostParts / some.grid.x);
    p.part_count = some.grid.x * some.grid.y;
    launch(measure_parts<A>, some, p);
    launch(choose_scale, following({1, unsigned(divide_up(p.part_count, kTeam) * kTeam)}), p);
    all = following(all);
  }
  if (p.rows * p.width > 0) launch(quantise_all<A>, all, p);
}

}  // namespace kp::gpu

int64_t kp::quantise_scratch_bytes(const QuantiseParams& p) {
  return p.kind == QuantiseParams::Scale::of_tensor ? gpu::kMostParts * sizeof(int) : 0;
}

void kp::quantise(const QuantiseParams& p, const Context& context) {
  using namespace gpu;
  const Launcher launch(p.op, context);
  with_access(p.input.type, are_packed(p.input.type, p.width, p.input, p.out), [&](auto access) {
    using A = decltype(access);
    if (p.kind == QuantiseParams::Scale::of_group) {
      launch(quantise_groups<A>, holding(p.rows * p.groups, p.width), p);
    } else {
      quantise_tensor<A>(launch, {p, static_cast<int*>(context.scratch), 0});
    }
  });
}
