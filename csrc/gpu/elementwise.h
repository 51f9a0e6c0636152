// All of an elementwise kernel but its formula.
#pragma once

#include "core/elementwise.h"
#include "gpu/pack.h"
#include "gpu/sweep.h"

namespace kp::gpu {

template <typename Function>
struct MapParams {
  Elementwise arrays;
  Function function;
};

// Each pack tests its own alignment: a long row with an odd end is slow only there.
template <typename T, typename Function>
__global__ __launch_bounds__(kSweepThreads) void map_packs(const MapParams<Function> p) {
  using P = Pack<T>;
  for (const int64_t row : along_y(p.arrays.rows)) {
    const T* input = p.arrays.input.template at<T>(row);
    T* out = p.arrays.out.template at<T>(row);
    const auto addresses = reinterpret_cast<uintptr_t>(input) | reinterpret_cast<uintptr_t>(out);
    for (const int64_t pack : along_x(divide_up(p.arrays.width, P::kSize))) {
      const int64_t column = pack * P::kSize, left = p.arrays.width - column;
      const bool is_whole = addresses % kPackBytes == 0 && left >= P::kSize;
      const P x = is_whole ? P::template load<true>(input + column)
                           : P::template load<false>(input + column, left);
      const P y = P::rounded([&](int i) { return p.function(x[i]); });
      is_whole ? y.template store<true>(out + column) : y.template store<false>(out + column, left);
    }
  }
}

// out = rnd(function(input)), where `function` has a KP_DEVICE operator() from float to float.
template <typename Function>
void map_elements(const Launcher& launch, const Elementwise& p, const Function& function) {
  with_type(p.dtype, [&](auto type) {
    using T = decltype(type);
    launch(map_packs<T, Function>, sweep(divide_up(p.width, Pack<T>::kSize), p.rows),
           MapParams<Function>{p, function});
  });
}

}  // namespace kp::gpu
