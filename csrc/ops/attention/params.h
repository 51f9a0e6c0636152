// Attention over contiguous or paged keys. One parameter struct and one kernel serve both ops.
#pragma once

#include "core/backend.h"
#include "core/dtype.h"
#include "core/rows.h"

namespace kp {

constexpr int kMaxHeadSize = 576;

enum class Mask : int32_t { none, causal, causal_top_left };

// [outer, token, head, ...], with strides in bytes. The outer axis is the sequence; in a paged
// cache it is the block; in the q, out and lse of paged attention its stride is 0.
struct HeadArray {
  char* data;
  int64_t outer, token, head;

  template <typename T>
  KP_INLINE T* at(int64_t o, int64_t t, int64_t h) const {
    return reinterpret_cast<T*>(data + o * outer + t * token + h * head);
  }
};

// An optional int32 or int64 array of one or two axes, the last contiguous.
struct IndexTable {
  const char* data;
  int64_t row_stride;  // in bytes
  bool is_64_bit;

  KP_INLINE int64_t at(int64_t column, int64_t row = 0) const {
    const char* entries = data + row * row_stride;
    return is_64_bit ? reinterpret_cast<const int64_t*>(entries)[column]
                     : reinterpret_cast<const int32_t*>(entries)[column];
  }
};

struct Sequence {
  int64_t first_query;  // its token in q, out and lse
  int64_t queries, keys;
};

// A query sees the keys below `prefix`, and those from `begin` up to `end`. All three lie within
// the sequence, and neither `begin` nor `end` falls from one query to the next.
struct Visible {
  int64_t prefix, begin, end;

  KP_INLINE bool has(int64_t key) const { return key < prefix || (key >= begin && key < end); }
};

// scale = fold · unit, and a score is fold · q·k. Only differences of scores are multiplied by the
// unit, so a logit may lie far beyond fp32.
struct ScaleFactors {
  // Up to this unit, a product that underflows is too small to matter.
  static constexpr float kMostUnit = 0x1p100f;

  float fold, unit;
  float gain;  // a key's weight is 2^(gain · (score - the top score))

  // The fold is ±1 if the scale's size is from `least_unit` to kMostUnit. Above, it is a power of
  // two: a rounding there would decide between keys that tie.
  KP_INLINE ScaleFactors(float scale, float least_unit) {
    const float size = scale < 0 ? -scale : scale;
    unit = size < least_unit ? least_unit : size > kMostUnit ? size * 0x1p-28f : size;
    fold = scale / unit;
    gain = static_cast<float>(unit * 1.4426950408889634);
  }
};

// A logit x becomes cap · tanh(x / cap), and so a score s becomes limit · tanh(s · slope).
struct ScoreCap {
  float limit, slope;

  KP_INLINE ScoreCap(float cap, float unit) : limit(cap / unit), slope(cap > 0 ? unit / cap : 0) {}
  KP_INLINE explicit operator bool() const { return limit > 0; }
};

// A CPU refuses index values out of range. A GPU clamps kv_lens and q_starts to what exists, and
// takes the keys of a block that does not exist as invisible. Tokens of no sequence are not
// written.
struct AttentionParams {
  Float dtype;
  bool has_fp8_cache;
  Mask mask;
  int32_t head_size, value_size;  // multiples of 8, at most kMaxHeadSize
  int64_t batch, q_heads, kv_heads;
  int64_t q_tokens;    // of each sequence, or of all together when paged
  int64_t max_keys;    // Tk, or the block table's width times the block size
  int64_t block_size;  // 0 unless paged
  int64_t blocks;
  int64_t window, prefix;
  float scale, value_scale = 1;  // with those of FP8 caches
  float softcap;                 // 0 for none

  HeadArray q, k, v, out;
  HeadArray lse;            // fp32; its data may be null
  HeadArray sink;           // fp32, with a token stride of 0; its data may be null
  int64_t v_column_stride;  // in bytes; if it is not the element's size, v.token is
  IndexTable kv_lens, q_starts, block_table;

  KP_INLINE Float kv_type() const { return has_fp8_cache ? Float::fp8 : dtype; }
  KP_INLINE bool is_paged() const { return block_size > 0; }
  KP_INLINE int64_t group() const { return q_heads / kv_heads; }

  KP_INLINE Sequence sequence(int64_t b) const {
    const int64_t keys = kv_lens.data ? clamp(kv_lens.at(b), 0, max_keys) : max_keys;
    if (!is_paged()) return {0, q_tokens, keys};
    if (!q_starts.data) return {b, 1, keys};
    const int64_t first = clamp(q_starts.at(b), 0, q_tokens);
    return {first, clamp(q_starts.at(b + 1), first, q_tokens) - first, keys};
  }

  KP_INLINE Visible visible(const Sequence& s, int64_t query) const {
    const int64_t place = mask == Mask::causal_top_left ? query : query + s.keys - s.queries;
    const int64_t end = mask == Mask::none ? s.keys : clamp(place + 1, 0, s.keys);
    const int64_t begin = window > 0 && place >= window ? clamp(place + 1 - window, 0, end) : 0;
    return {clamp(prefix, 0, s.keys), begin, end};
  }

  static KP_INLINE int64_t clamp(int64_t x, int64_t least, int64_t most) {
    return x < least ? least : x > most ? most : x;
  }
};
KP_KERNEL void attention(const AttentionParams&, const Context&);
KP_KERNEL int64_t attention_scratch_bytes(const AttentionParams&);

}  // namespace kp
