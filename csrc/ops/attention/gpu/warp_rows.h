// The scores, softmax and sums of the rows that a warp owns.
#pragma once

#include "gpu/team.h"
#include "ops/attention/gpu/work.h"
#ifdef __HIP__
#include "ops/attention/gpu/hip/matrix.h"
#else
#include "ops/attention/gpu/cuda/matrix.h"
#endif

namespace kp::gpu {

template <typename T, typename S, typename W = Warp<T, S>>
struct WarpRows {
  Softmax states[W::kRows];  // a lane's sum is of its own keys
  float scores[W::kRows][S::kKeys / 4];
  float sums[W::kRows][S::kWarpColumns / 4];

  KP_DEVICE WarpRows() : sums{} {
#pragma unroll
    for (int i = 0; i < W::kRows; ++i) states[i] = Softmax::of_nothing();
  }

  KP_DEVICE void scale_and_mask(const Plan& p, const RowRange* seen_by, int rows) {
    const float fold = p.factors.fold;
    if (fold != 1) each_score([&](int i, int j) { scores[i][j] *= fold; });
    if (p.cap) each_score([&](int i, int j) { scores[i][j] = capped(scores[i][j], p.cap); });
    bool hides_any = false;
#pragma unroll
    for (int first = 0; first < S::kKeys; first += W::kLanes) {
      hides_any |= seen_by[least<int>(first + threadIdx.x % W::kLanes, S::kKeys - 1)].count != rows;
    }
    if (!W::any(hides_any)) return;
    each_score([&](int i, int j) {
      if (!seen_by[W::key(j)].has(W::row(i))) scores[i][j] = -kInfinity;
    });
  }

  // Turns the scores into weights. The maximum soon stops rising, and then the sums need nothing.
  KP_DEVICE void weigh(float gain) {
    float tops[W::kRows];
    bool rises = false;
#pragma unroll
    for (int i = 0; i < W::kRows; ++i) {
      tops[i] = states[i].max;
#pragma unroll
      for (int j = 0; j < S::kKeys / 4; ++j) tops[i] = fmaxf(tops[i], scores[i][j]);
      rises |= tops[i] > states[i].max;
    }
    if (W::any(rises)) {
#pragma unroll
      for (int i = 0; i < W::kRows; ++i) {
        const float factor = states[i].raise(W::over_row(tops[i], Max{}), gain);
#pragma unroll
        for (int j = 0; j < S::kWarpColumns / 4; ++j) sums[i][j] *= factor;
      }
    }
    each_score([&](int i, int j) {
      states[i].sum += scores[i][j] = states[i].weight(scores[i][j], gain);
    });
  }

  KP_DEVICE void write(const Plan& p, const Work& work) {
#pragma unroll
    for (int i = 0; i < W::kRows; ++i) states[i].sum = W::over_row(states[i].sum, Sum{});
#pragma unroll 1
    for (int i = 0; i < W::kRows && W::row(i) < work.rows; ++i) {
      write_row<T, W::kRun>(p, work, W::row(i), states[0], W::column(0) == 0, sums[0],
                            [](int j) { return W::column(j); });

      // Registers cannot be indexed, so the next row moves up.
#pragma unroll
      for (int next = 1; next < W::kRows; ++next) {
        states[next - 1] = states[next];
#pragma unroll
        for (int j = 0; j < S::kWarpColumns / 4; ++j) sums[next - 1][j] = sums[next][j];
      }
    }
  }

 private:
  template <typename Visit>
  KP_DEVICE void each_score(const Visit& visit) {
#pragma unroll
    for (int j = 0; j < S::kKeys / 4; ++j) {
#pragma unroll
      for (int i = 0; i < W::kRows; ++i) visit(i, j);
    }
  }
};

}  // namespace kp::gpu
