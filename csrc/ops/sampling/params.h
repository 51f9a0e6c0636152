#pragma once

#include "core/any_row.h"
#include "core/backend.h"
#include "core/math.h"

namespace kp {

constexpr int64_t kMostVocabulary = (1 << 23) - 1;

// Top-k and top-p each keep the tokens from some value up. With `ids` one of those is drawn, and
// without, the row is rewritten.
struct SamplingParams {
  const char* op;
  int64_t rows;
  int32_t width;
  AnyRows values;
  bool are_probabilities;       // or logits
  AnyRows temperatures, top_p;  // one element a row
  Indices top_k;
  Rows uniforms;  // fp32; without them, a row's is a hash of the seed
  uint64_t seed;
  int64_t* ids;

  KP_INLINE float uniform(int64_t row) const {
    if (uniforms.data) {
      const float u = *uniforms.at<float>(row);
      return u > 0 ? (u < 1 ? u : 1 - 0x1p-24f) : 0;
    }
    uint64_t x = seed + (row + 1) * 0x9e3779b97f4a7c15;  // SplitMix64
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9, x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return static_cast<uint32_t>((x ^ x >> 31) >> 40) * 0x1p-24f;
  }
};
KP_KERNEL void sampling(const SamplingParams&, const Context&);
KP_KERNEL int64_t sampling_scratch_bytes(const SamplingParams&);

// One row's.
struct SamplingOptions {
  float temperature, gain, top_p;
  int32_t top_k;  // the width if it is off

  KP_INLINE SamplingOptions(const SamplingParams& p, int64_t row, float its_temperature,
                            float its_p)
      : temperature(its_temperature), top_p(its_p) {
    const int64_t k = p.top_k ? p.top_k[row] : 0;
    top_k = k > 0 && k < p.width ? k : p.width;
    if (!(temperature > 0)) temperature = 1, top_k = 1;
    if (top_p <= 0) top_p = 1, top_k = 1;
    gain = kLog2E / temperature;
  }
};

}  // namespace kp
