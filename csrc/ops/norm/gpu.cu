// A row is read once: it waits in its threads' registers while its squares are summed.
#include "gpu/alignment.h"
#include "gpu/sweep.h"
#include "gpu/team.h"
#include "ops/norm/params.h"

namespace kp::gpu {

// A row of more than kHeldPacks · kMostThreads packs (64 KiB) has its rest read twice.
constexpr int kHeldPacks = 4, kMostThreads = 1024, kNarrowRowsThreads = 128;

// With a residual, `output` is `input`, and the row is their sum.
struct NormParams {
  int64_t rows, width;
  Rows output, input, residual;
  const void* weight;
  float eps;
};

template <typename T, bool kAligned, bool kAdds>
struct NormRow {
  using P = Pack<T>;

  int64_t width;
  T *output, *input, *residual;

  KP_DEVICE P load(const T* row, int64_t column) const {
    return column < width ? P::template load<kAligned>(row + column, width - column) : P{};
  }

  KP_DEVICE void store(T* row, int64_t column, const P& pack) const {
    if (column < width) pack.template store<kAligned>(row + column, width - column);
  }

  KP_DEVICE P first_read(int64_t column) const {
    const P x = load(input, column);
    if constexpr (!kAdds) return x;
    const P earlier = load(residual, column);
    return P::rounded([&](int i) { return x[i] + earlier[i]; });
  }

  // Keeps the sum, if there is one, and adds its squares.
  KP_DEVICE void take(int64_t column, const P& x, float& squares) const {
    if constexpr (kAdds) store(residual, column, x);
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) squares = fmaf(x[i], x[i], squares);
  }

  KP_DEVICE void write(int64_t column, const P& x, float scale, const P& weight) const {
    const P normal = P::rounded([&](int i) { return x[i] * scale; });
    store(output, column, P::rounded([&](int i) { return normal[i] * weight[i]; }));
  }
};

// A row has the threads along x: part of a team, or the whole block.
template <typename T, bool kAligned, bool kAdds>
__global__ __launch_bounds__(kMostThreads) void normalise_rows(const NormParams p) {
  using P = Pack<T>;
  const T* weight = static_cast<const T*>(p.weight);
  const int start = threadIdx.x * P::kSize, step = blockDim.x * P::kSize;
  for (int64_t first = blockIdx.x * blockDim.y; first < p.rows; first += gridDim.x * blockDim.y) {
    // Threads past the last row have an empty one, as the reduction needs them.
    const int64_t index = least<int64_t>(first + threadIdx.y, p.rows - 1);
    const NormRow<T, kAligned, kAdds> row{first + threadIdx.y < p.rows ? p.width : 0,
                                          p.output.at<T>(index), p.input.at<T>(index),
                                          kAdds ? p.residual.at<T>(index) : nullptr};
    P held[kHeldPacks], weights[kHeldPacks];
    float squares = 0;
#pragma unroll
    for (int k = 0; k < kHeldPacks; ++k) held[k] = row.first_read(start + k * step);
#pragma unroll
    for (int k = 0; k < kHeldPacks; ++k) row.take(start + k * step, held[k], squares);
#pragma unroll 1
    for (int64_t column = start + kHeldPacks * step; column < row.width; column += step) {
      row.take(column, row.first_read(column), squares);
    }

    squares = blockDim.x > kTeam ? block_reduce(squares, Sum{}, 0.0f)
                                 : team_reduce(squares, Sum{}, blockDim.x);
    const float scale = rsqrtf(squares / static_cast<float>(p.width) + p.eps);

#pragma unroll
    for (int k = 0; k < kHeldPacks; ++k) weights[k] = row.load(weight, start + k * step);
#pragma unroll
    for (int k = 0; k < kHeldPacks; ++k) row.write(start + k * step, held[k], scale, weights[k]);
#pragma unroll 1
    for (int64_t column = start + kHeldPacks * step; column < row.width; column += step) {
      row.write(column, row.load(kAdds ? row.residual : row.input, column), scale,
                row.load(weight, column));
    }
  }
}

template <bool kAdds>
void normalise(const Launcher& launch, Float dtype, const NormParams& p) {
  const int64_t row_bytes = p.width * size_of(dtype);
  const int64_t threads = divide_up(row_bytes, kHeldPacks * kPackBytes);
  dim3 block(least<int64_t>(divide_up(threads, kTeam) * kTeam, kMostThreads));
  if (threads <= kTeam) {
    block.x = lanes_for(most<int64_t>(threads, 2), kTeam);  // two lanes fill a sector
    block.y = most(lanes_for(p.rows, kNarrowRowsThreads / block.x), kTeam / block.x);
  }
  const bool aligned = are_aligned(p.output, p.input, p.residual, p.weight, row_bytes);
  with_type(dtype, [&](auto type) {
    using T = decltype(type);
    launch(aligned ? normalise_rows<T, true, kAdds> : normalise_rows<T, false, kAdds>,
           {blocks_for(p.rows, block.y), block}, p);
  });
}

}  // namespace kp::gpu

void kp::rms_norm(const RmsNormParams& p, const Context& context) {
  gpu::normalise<false>({"rms_norm", context}, p.dtype,
                        {p.rows, p.width, p.output, p.input, {}, p.weight, p.eps});
}

void kp::fused_add_rms_norm(const FusedAddRmsNormParams& p, const Context& context) {
  gpu::normalise<true>({"fused_add_rms_norm", context}, p.dtype,
                       {p.rows, p.width, p.input, p.input, p.residual, p.weight, p.eps});
}
