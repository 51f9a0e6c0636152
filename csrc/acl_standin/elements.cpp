#include "acl_standin/elements.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

namespace kp::acl {
namespace {

template <typename To, typename From>
To same_bits(const From& from) {
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

float from_bf16(uint16_t bits) { return same_bits<float>(uint32_t{bits} << 16); }

uint16_t to_bf16(float value) {
  const auto bits = same_bits<uint32_t>(value);
  return value != value ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

float from_fp16(uint16_t bits) {
  const uint32_t size = bits & 0x7fff;
  const float value = size >= 0x7c00   ? same_bits<float>(size << 13 | 0x7f800000)
                      : size >= 0x0400 ? same_bits<float>((size << 13) + (112 << 23))
                                       : size * 0x1p-24f;
  return bits & 0x8000 ? -value : value;
}

uint16_t to_fp16(float value) {
  const float size = std::fabs(value);
  const uint32_t bits = same_bits<uint32_t>(size), sign = std::signbit(value) ? 0x8000 : 0;
  if (!(size < 65520)) return sign | (size != size ? 0x7e00 : 0x7c00);
  // A float near 1/2 counts in the steps of fp16's subnormals.
  if (size < 0x1p-14f) return sign | (same_bits<uint32_t>(size + 0.5f) - 0x3f000000);
  return sign | (bits - (112 << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
}

// Calls visit(row's bytes, its step in bytes, its length) along the last axis.
void each_row(const Tensor& t, const std::function<void(char*, int64_t, int64_t)>& visit) {
  if (t.span == 0) return;
  char* const first = bytes_of(t);
  const int64_t size = element_bytes(t.type);
  if (t.is_contiguous) return visit(first, size, t.count());
  for (int64_t row = 0; row < t.count() / t.shape.back(); ++row) {
    int64_t offset = 0, rest = row;
    for (size_t axis = t.shape.size() - 1; axis-- > 0; rest /= t.shape[axis]) {
      offset += rest % t.shape[axis] * t.strides[axis];
    }
    visit(first + offset * size, t.strides.back() * size, t.shape.back());
  }
}

template <typename Stored, typename Value, typename Convert>
std::vector<Value> read_as(const Tensor& t, const Convert& convert) {
  std::vector<Value> values(t.count());
  Value* next = values.data();
  each_row(t, [&](char* row, int64_t step, int64_t length) {
    for (int64_t i = 0; i < length; ++i)
      next[i] = convert(*reinterpret_cast<Stored*>(row + i * step));
    next += length;
  });
  return values;
}

template <typename Stored, typename Value, typename Convert>
void write_as(const Tensor& t, const std::vector<Value>& values, const Convert& convert) {
  const Value* next = values.data();
  each_row(t, [&](char* row, int64_t step, int64_t length) {
    for (int64_t i = 0; i < length; ++i)
      *reinterpret_cast<Stored*>(row + i * step) = convert(next[i]);
    next += length;
  });
}

constexpr auto kAsItIs = [](auto value) { return value; };

template <typename Bits>
void move_bits(const Tensor& to, const Tensor& from) {
  write_as<Bits>(to, read_as<Bits, Bits>(from, kAsItIs), kAsItIs);
}

bool is_float(aclDataType type) {
  return type == ACL_FLOAT || type == ACL_FLOAT16 || type == ACL_BF16;
}

}  // namespace

int64_t element_bytes(aclDataType type) {
  if (type == ACL_INT64) return 8;
  if (type == ACL_FLOAT || type == ACL_INT32) return 4;
  if (type == ACL_FLOAT16 || type == ACL_BF16) return 2;
  if (type == ACL_INT8 || type == ACL_UINT8 || type == ACL_BOOL) return 1;
  throw Failure{kBadArgument, "the stand-in lacks the data type " + std::to_string(type)};
}

char* bytes_of(const Tensor& t) { return device_bytes(t.address, t.span, kFault, t.name); }

Floats floats_of(const Tensor& t) {
  if (t.type == ACL_FLOAT) return read_as<float, float>(t, kAsItIs);
  if (t.type == ACL_BF16) return read_as<uint16_t, float>(t, [](auto x) { return from_bf16(x); });
  if (t.type == ACL_FLOAT16)
    return read_as<uint16_t, float>(t, [](auto x) { return from_fp16(x); });
  const Shape whole = integers_of(t);
  return Floats(whole.begin(), whole.end());
}

Shape integers_of(const Tensor& t) {
  if (t.type == ACL_INT64) return read_as<int64_t, int64_t>(t, kAsItIs);
  if (t.type == ACL_INT32) return read_as<int32_t, int64_t>(t, kAsItIs);
  return read_as<int8_t, int64_t>(t, kAsItIs);
}

void store(const Tensor& t, const Floats& values) {
  if (t.type == ACL_FLOAT) return write_as<float>(t, values, kAsItIs);
  if (t.type == ACL_BF16) return write_as<uint16_t>(t, values, [](float x) { return to_bf16(x); });
  if (t.type == ACL_FLOAT16)
    return write_as<uint16_t>(t, values, [](float x) { return to_fp16(x); });
  store(t, Shape(values.begin(), values.end()));
}

void store(const Tensor& t, const Shape& values) {
  if (is_float(t.type)) return store(t, Floats(values.begin(), values.end()));
  if (t.type == ACL_INT64) return write_as<int64_t>(t, values, kAsItIs);
  if (t.type == ACL_INT32) return write_as<int32_t>(t, values, kAsItIs);
  write_as<int8_t>(t, values, kAsItIs);
}

void copy(const Tensor& to, const Tensor& from) {
  const int64_t size = to.type == from.type ? element_bytes(to.type) : 0;
  if (size == 1) return move_bits<uint8_t>(to, from);
  if (size == 2) return move_bits<uint16_t>(to, from);
  if (size == 4) return move_bits<uint32_t>(to, from);
  is_float(from.type) ? store(to, floats_of(from)) : store(to, integers_of(from));
}

Tensor part_of(const Tensor& t, size_t axis, int64_t first, int64_t count) {
  if (first < 0 || count < 0 || first > t.shape[axis] - count) {
    throw Failure{kFault, "the index " + std::to_string(first) + " lies outside " + t.name};
  }
  Tensor part = t;
  part.address += first * t.strides[axis] * element_bytes(t.type);
  part.shape[axis] = count;
  part.measure();
  return part;
}

Tensor entry_of(const Tensor& t, int64_t index) {
  Tensor entry = part_of(t, 0, index, 1);
  entry.shape.erase(entry.shape.begin()), entry.strides.erase(entry.strides.begin());
  return entry;
}

Shape ascending_order(const Floats& x) {
  Shape order(x.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) {
    return x[a] < x[b] || (x[a] == x[a] && x[b] != x[b]);
  });
  return order;
}

// In several partial sums, as a vector unit has.
float dot(const float* a, const float* b, int64_t count) {
  constexpr int kLanes = 16;
  float sums[kLanes] = {};
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    for (int lane = 0; lane < kLanes; ++lane) sums[lane] += a[i + lane] * b[i + lane];
  }
  for (; i < count; ++i) sums[i % kLanes] += a[i] * b[i];
  for (int half = kLanes / 2; half > 0; half /= 2) {
    for (int lane = 0; lane < half; ++lane) sums[lane] += sums[lane + half];
  }
  return sums[0];
}

void scale_and_add(float* y, float keep, const float* x, float factor, int64_t count) {
  for (int64_t i = 0; i < count; ++i) y[i] = keep * y[i] + factor * x[i];
}

}  // namespace kp::acl
