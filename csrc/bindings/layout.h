// Where an array's elements lie, and whether two of them share an address.
#pragma once

#include <cstdint>

namespace kp {

struct Layout {
  static constexpr int kMaxDims = 64;  // the limit of numpy and of torch

  char* data;
  int64_t element_bytes;
  int ndim;
  int64_t shape[kMaxDims];
  int64_t strides[kMaxDims];  // in bytes; meaningless on an axis of size 1

  // The product of the sizes of the first `axes` axes.
  int64_t count(int axes) const {
    int64_t product = 1;
    for (int axis = 0; axis < axes; ++axis) product *= shape[axis];
    return product;
  }
  int64_t count() const { return count(ndim); }
};

struct Extent {
  intptr_t first, last;  // bytes, inclusive
};
Extent extent(const Layout& layout);

// These are exact, so interleaved views such as q and k of one fused projection are disjoint. The
// question is NP-hard: a layout that needs millions of steps counts as overlapping.
bool overlap(const Layout& a, const Layout& b);
bool overlaps_itself(const Layout& layout);

bool same_elements(const Layout& a, const Layout& b);

}  // namespace kp
