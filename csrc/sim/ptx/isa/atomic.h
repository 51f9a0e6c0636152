// What an atomic or a bulk reduction makes of an element.
#pragma once

#include "sim/ptx/compile/lowering.h"

namespace kernelproof::sim::ptx {

enum AtomicOperation : uint8_t {
  kAdd,
  kMin,
  kMax,
  kAnd,
  kOr,
  kXor,
  kInc,
  kDec,
  kSwap,
  kCompareAndSwap
};

AtomicOperation take_atomic_operation(Lowering& to);

struct Reduction {
  AtomicOperation operation;
  Type type;

  // `swapped_in` is for compare-and-swap. Only a plain atomic in global memory `flushes`
  // subnormals.
  uint64_t of(uint64_t old, uint64_t value, uint64_t swapped_in, bool flushes) const;
};

}  // namespace kernelproof::sim::ptx
