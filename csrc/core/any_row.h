// Floats whose type is known only at run time. An op that mixes types takes these, and so needs no
// kernel for each mixture.
#pragma once

#include "core/dtype.h"
#include "core/rows.h"

namespace kp {

struct AnyRow {
  Float type;
  char* data;  // null for an argument that was left out

  KP_INLINE explicit operator bool() const { return data; }
  KP_INLINE AnyRow bytes_on(int64_t bytes) const { return {type, data + bytes}; }
  KP_INLINE AnyRow operator+(int64_t elements) const { return bytes_on(elements * size_of(type)); }
};

struct AnyRows {
  Float type;
  Rows rows;

  KP_INLINE explicit operator bool() const { return rows.data; }
  KP_INLINE AnyRow operator[](int64_t row) const {
    return {type, rows.data ? rows.at<char>(row) : nullptr};
  }
};

struct AnyHeads {
  Float type;
  Heads heads;

  KP_INLINE AnyRow at(int64_t token, int64_t head) const {
    return {type, heads.tokens.at<char>(token) + head * heads.stride};
  }
};

}  // namespace kp
