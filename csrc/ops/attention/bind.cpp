#include <algorithm>
#include <cmath>

#include "bindings/launch.h"
#include "bindings/module.h"
#include "ops/attention/params.h"

namespace kp::bindings::attention {

// The arguments that both ops end with.
struct Options {
  py::handle scale, mask, window, prefix, sink, lse, softcap;
  float k_scale = 1, v_scale = 1;
};

// Kernels test strides for alignment, so an axis that is never stepped along gets 0.
int64_t step(const Array& array, int axis) { return array.size(axis) > 1 ? array.stride(axis) : 0; }

// `head_axis` counts from the end. Before it come the tokens, and perhaps an outer axis.
HeadArray head_array(const Array& array, int head_axis = -2) {
  const int64_t outer = array.ndim + head_axis == 2 ? step(array, 0) : 0;
  return {array.data, outer, step(array, head_axis - 1), step(array, head_axis)};
}

IndexTable index_table(const Array& array) {
  return {array.data, array.ndim == 2 ? step(array, 0) : 0, array.indices().is_64_bit};
}

int32_t head_size_of(const Array& array, bool may_be_zero) {
  const int64_t size = array.size(-1);
  if (size % 8 || size > kMaxHeadSize || (size == 0 && !may_be_zero)) {
    array.wrong_shape("a head size that is a multiple of 8, from 8 to " +
                      std::to_string(kMaxHeadSize));
  }
  return static_cast<int32_t>(size);
}

void describe_heads(AttentionParams& p, const Array& out, const Array& q, const Array& k,
                    const Array& v, bool writes_nothing) {
  p.dtype = q.float_type();
  out.expect_type_of(q);
  if (!p.is_paged() || k.type != kFloat8) k.expect_type_of(q);
  v.expect_type_of(k);
  p.has_fp8_cache = k.type == kFloat8;
  p.head_size = head_size_of(q, writes_nothing);
  p.value_size = head_size_of(v, writes_nothing);
  p.q_heads = q.size(-2);
  p.kv_heads = k.size(-2);
  if (k.size(-1) != p.head_size) {
    k.wrong_shape("the head size of q, " + std::to_string(p.head_size));
  }
  if (p.kv_heads == 0 ? p.q_heads != 0 : p.q_heads % p.kv_heads != 0) {
    k.wrong_shape("a number of heads that divides the " + std::to_string(p.q_heads) + " of q");
  }
  if (!v.shares_leading_shape(k, 3)) {
    v.wrong_shape("the first axes of " + std::string(k.name) + ", " + describe(k.leading_shape(3)));
  }
  out.expect_rows_of(q, p.value_size);

  p.q = head_array(q), p.k = head_array(k), p.v = head_array(v), p.out = head_array(out);
  p.v_column_stride = v.element_bytes;
  if (!v.has_contiguous_axis(-1)) {
    if (!v.has_contiguous_axis(1)) {
      v.value_error("has stride " + std::to_string(v.stride(-1) / v.element_bytes) +
                        " on its last axis and " + std::to_string(v.stride(1) / v.element_bytes) +
                        " on its key axis",
                    "stride 1 on one of them");
    }
    p.v_column_stride = v.stride(-1);
    p.v.token = v.element_bytes;
  }
}

HeadArray sink_array(const Array& sink, const AttentionParams& p) {
  sink.expect_type(kFloat32);
  const bool has_batch = sink.ndim == 2 && sink.size(0) == p.batch;
  if (!(sink.ndim == 1 || has_batch) || sink.size(-1) != p.q_heads) {
    sink.wrong_shape(describe({p.q_heads}) + " or " + describe({p.batch, p.q_heads}));
  }
  return {sink.data, has_batch ? step(sink, 0) : 0, 0, step(sink, -1)};
}

// Checks what the two ops share, and launches. `p` already says where the sequences lie.
void attend(AttentionParams p, const Array& out, const Array& q, const Array& k, const Array& v,
            const Options& options, const Array* kv_lens, const Array* block_table = nullptr,
            const Array* q_starts = nullptr) {
  const char* op = out.op;
  const OptionalArray sink({op, "sink", options.sink}, Inner::any_stride),
      lse({op, "lse", options.lse}, Inner::any_stride);
  const bool writes_nothing = out.count() == 0 && (!lse || lse->count() == 0);
  describe_heads(p, out, q, k, v, writes_nothing);
  p.scale = options.scale.is_none() ? static_cast<float>(1 / std::sqrt(std::max(p.head_size, 1)))
                                    : Argument{op, "scale", options.scale}.finite_float();
  p.scale *= options.k_scale, p.value_scale = options.v_scale;
  if (!std::isfinite(p.scale)) {
    Argument{op, "k_scale", {}}.value_error("is too large", "a finite product with scale");
  }
  if (const Argument cap{op, "softcap", options.softcap}; !cap.object.is_none()) {
    p.softcap = cap.positive_float();
    if (p.softcap < 0x1p-20f || p.softcap > 0x1p20f || std::abs(p.scale) > 0x1p60f) {
      cap.value_error("is " + std::string(py::repr(cap.object)),
                      "2^-20 to 2^20, with a scale of at most 2^60");
    }
  }
  p.mask = Mask{Argument{op, "mask", options.mask}.choice({"none", "causal", "causal_top_left"})};
  p.window = Argument{op, "window", options.window}.integer(0);
  p.prefix = Argument{op, "prefix", options.prefix}.integer(0);
  if (kv_lens) {
    p.kv_lens = index_table(*kv_lens);
    kv_lens->expect_shape({p.batch});
  }
  if (const Array* given = sink) p.sink = sink_array(*given, p);
  if (const Array* given = lse) {
    given->expect_type(kFloat32);
    given->expect_shape(out.leading_shape(out.ndim - 1));
    given->expect_output({&q, &k, &v, sink, kv_lens, block_table, q_starts});
    p.lse = head_array(*given, -1);
  }
  out.expect_output({&q, &k, &v, lse, sink, kv_lens, block_table, q_starts});
  const Writes writes({&out, lse}, {&q, &k, &v, sink});
  if (writes_nothing || p.batch == 0) return;

  launch(kp::attention, p, out, kp::attention_scratch_bytes);
}

void attention(py::handle out_, py::handle q_, py::handle k_, py::handle v_, py::handle scale,
               py::handle mask, py::handle window, py::handle prefix, py::handle sink,
               py::handle lse, py::handle kv_lens_, py::handle softcap) {
  constexpr const char* op = "attention";
  const Array out({op, "out", out_}), q({op, "q", q_}), k({op, "k", k_}),
      v({op, "v", v_}, Inner::any_stride);
  const OptionalArray kv_lens({op, "kv_lens", kv_lens_});
  q.expect_ndim(4, 4, "[batch, queries, heads, head_size]");
  for (const Array* kv : {&k, &v}) kv->expect_ndim(4, 4, "[batch, keys, kv_heads, head_size]");
  if (k.size(0) != q.size(0)) k.wrong_shape("the batch of q, " + std::to_string(q.size(0)));

  AttentionParams p{};
  p.batch = q.size(0);
  p.q_tokens = q.size(1);
  p.max_keys = k.size(1);
  attend(p, out, q, k, v, {scale, mask, window, prefix, sink, lse, softcap}, kv_lens);
}

void paged_attention(py::handle out_, py::handle q_, py::handle key_cache, py::handle value_cache,
                     py::handle block_table, py::handle kv_lens_, py::handle q_starts_,
                     py::handle scale, py::handle mask, py::handle window, py::handle prefix,
                     py::handle sink, py::handle lse, py::handle softcap, py::handle k_scale,
                     py::handle v_scale) {
  constexpr const char* op = "paged_attention";
  const Array out({op, "out", out_}), q({op, "q", q_}), k({op, "key_cache", key_cache}),
      v({op, "value_cache", value_cache}), table({op, "block_table", block_table}),
      kv_lens({op, "kv_lens", kv_lens_});
  const OptionalArray q_starts({op, "q_starts", q_starts_});
  q.expect_ndim(3, 3, "[tokens, heads, head_size]");
  for (const Array* kv : {&k, &v}) {
    kv->expect_ndim(4, 4, "[blocks, block_size, kv_heads, head_size]");
  }
  table.expect_ndim(2, 2, "[batch, blocks of the longest sequence]");

  AttentionParams p{};
  p.batch = table.size(0);
  p.q_tokens = q.size(0);
  p.block_table = index_table(table);
  p.blocks = k.size(0);
  p.block_size = std::max<int64_t>(k.size(1), 1);  // blocks of no slots are still paged
  if (__builtin_mul_overflow(table.size(1), k.size(1), &p.max_keys)) {
    table.wrong_shape("room for fewer than 2^63 keys");
  }
  if (const Array* given = q_starts) {
    p.q_starts = index_table(*given);
    given->expect_shape({p.batch + 1});
  } else if (p.q_tokens != p.batch) {
    q.wrong_shape("one token for each of the " + std::to_string(p.batch) +
                  " rows of block_table, as q_starts is None");
  }
  attend(p, out, q, k, v,
         {scale, mask, window, prefix, sink, lse, softcap,
          Argument{op, "k_scale", k_scale}.positive_float(),
          Argument{op, "v_scale", v_scale}.positive_float()},
         &kv_lens, &table, q_starts);
}

void add_to_xllm_attention(py::module_& module) {
  if (!kp::attention) return;
  const auto none = py::none();
  define(module, "attention", attention,
         "Writes softmax(scale * q k^T) v to out. Arrays are [batch, tokens, heads, size]; "
         "mask is 'none', 'causal' or 'causal_top_left'.",
         "out"_a, "q"_a, "k"_a, "v"_a, "scale"_a = none, "mask"_a = "none", "window"_a = 0,
         "prefix"_a = 0, "sink"_a = none, "lse"_a = none, "kv_lens"_a = none, "softcap"_a = none);
  define(module, "paged_attention", paged_attention,
         "Attention of packed queries, [tokens, heads, size], over the caches that "
         "reshape_paged_cache writes.",
         "out"_a, "q"_a, "key_cache"_a, "value_cache"_a, "block_table"_a, "kv_lens"_a,
         "q_starts"_a = none, "scale"_a = none, "mask"_a = "causal", "window"_a = 0, "prefix"_a = 0,
         "sink"_a = none, "lse"_a = none, "softcap"_a = none, "k_scale"_a = 1.0, "v_scale"_a = 1.0);
}

}  // namespace kp::bindings::attention
