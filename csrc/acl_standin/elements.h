// Reading and writing tensors, for work that runs at a sync. Memory that has gone is a fault.
#pragma once

#include "acl_standin/runtime.h"

namespace kp::acl {

constexpr int kFault = ACL_ERROR_RT_AICORE_EXCEPTION;

using Floats = std::vector<float>;

int64_t element_bytes(aclDataType);
char* bytes_of(const Tensor&);

// All in row-major order. Storing rounds to nearest, ties to even.
Floats floats_of(const Tensor&);
Shape integers_of(const Tensor&);
void store(const Tensor&, const Floats&);
void store(const Tensor&, const Shape&);

void copy(const Tensor& to, const Tensor& from);  // of one shape. Within one type, it moves bits.

// One entry of the first axis. A device would go wherever a wrong index points.
Tensor entry_of(const Tensor&, int64_t index);
Tensor part_of(const Tensor&, size_t axis, int64_t first, int64_t count);

Shape ascending_order(const Floats&);  // stable, with NaN last

float dot(const float* a, const float* b, int64_t count);
void scale_and_add(float* y, float keep, const float* x, float factor, int64_t count);

}  // namespace kp::acl
