#pragma once

#include "core/any_row.h"
#include "core/backend.h"

namespace kp {

// Merges attention over two sets of keys. A part whose lse is -inf is not read.
struct LseCombineParams {
  int64_t rows, width;
  AnyRows out, first, second;  // `out` may be either
  Rows first_lse, second_lse;  // fp32, one for each row
  float to_base_2;
};
KP_KERNEL void lse_combine(const LseCombineParams&, const Context&);

// What each part counts for. `power` is 2^x.
struct Shares {
  float first, second;
  bool has_first, has_second;

  template <typename Power>
  KP_INLINE Shares(const LseCombineParams& p, int64_t row, const Power& power) {
    const float a = *p.first_lse.at<float>(row), b = *p.second_lse.at<float>(row);
    has_first = a != -__builtin_huge_valf(), has_second = b != -__builtin_huge_valf();
    const float lesser = has_first || has_second ? power((a > b ? b - a : a - b) * p.to_base_2) : 0;
    first = (a > b ? 1 : lesser) / (1 + lesser), second = (a > b ? lesser : 1) / (1 + lesser);
  }
};

}  // namespace kp
