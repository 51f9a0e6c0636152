#include "bindings/launch.h"
#include "bindings/module.h"
#include "ops/rope/params.h"

namespace kp::bindings::rope {

bool has_head_axis(const Array& array, const Array& positions) {
  return array.ndim == positions.ndim + 2;
}

// Checks the query or the key, and splits it into heads.
Heads heads_of(const Array& array, const Array& positions, int64_t head_size) {
  const bool split = has_head_axis(array, positions);
  const bool fits = split ? array.size(-1) == head_size
                          : array.ndim == positions.ndim + 1 && array.size(-1) % head_size == 0;
  if (!fits || !array.shares_leading_shape(positions, positions.ndim)) {
    const std::string size = std::to_string(head_size);
    array.wrong_shape(describe(positions.leading_shape(positions.ndim)) +
                      " like positions, then [heads, " + size + "] or [heads * " + size + "]");
  }
  if (split) return array.heads();
  return {array.rows(), array.size(-1) / head_size, head_size * array.element_bytes};
}

void rotary_embedding(py::handle positions_, py::handle query_, py::handle key_, py::handle cache_,
                      py::handle is_neox_, py::handle head_size_) {
  constexpr const char* op = "rotary_embedding";
  const Array positions({op, "positions", positions_}), query({op, "query", query_}),
      cache({op, "cos_sin_cache", cache_});
  const OptionalArray key({op, "key", key_});

  RotaryEmbeddingParams params{};
  params.is_neox = Argument{op, "is_neox", is_neox_}.boolean();
  params.dtype = query.float_type();
  if (key) key->expect_type_of(query);
  if (cache.type != query.type && cache.type != kFloat32) {
    cache.type_error("has dtype " + cache.type.name(), "float32 or the query's dtype");
  }
  params.cache_dtype = cache.float_type();
  params.positions = positions.indices();
  positions.expect_ndim(1, 2, "[tokens] or [batch, sequence]");
  if (cache.ndim != 2 || cache.size(1) == 0 || cache.size(1) % 2 != 0) {
    cache.wrong_shape("[max_positions, rot] with rot even and positive");
  }

  const int64_t rotated = cache.size(1);
  int64_t head_size = rotated;
  if (has_head_axis(query, positions)) {
    head_size = query.size(-1);
  } else if (key && has_head_axis(*key, positions)) {
    head_size = key->size(-1);
  } else if (head_size_.ptr() == Py_Ellipsis) {  // how kernelproof.ops declines xLLM's default
    Argument{op, "head_size", head_size_}.value_error(
        "is None, and neither query nor key has a head axis", "the size of a head, which is " +
                                                                  std::to_string(rotated) +
                                                                  " only if all of it is rotated");
  } else if (!head_size_.is_none()) {
    head_size = Argument{op, "head_size", head_size_}.integer(1);
  }
  if (rotated > head_size) {
    cache.wrong_shape("rows no longer than the head size, " + std::to_string(head_size));
  }
  params.query = heads_of(query, positions, head_size);
  query.expect_output({key, &positions, &cache});
  if (key) {
    params.key = heads_of(*key, positions, head_size);
    key->expect_output({&positions, &cache});
  }
  const Writes writes({&query, key}, {&cache});
  params.tokens = positions.count();
  if (params.tokens == 0 || params.query.count + params.key.count == 0) return;

  params.pairs = rotated / 2;
  params.max_positions = cache.size(0);
  params.cache = cache.rows();
  launch(kp::rotary_embedding, params, query);
}

void add_to_xllm_rope(py::module_& module) {
  if (!kp::rotary_embedding) return;
  define(module, "rotary_embedding", rotary_embedding,
         "Rotates query and key (which may be None) in place.", "positions"_a, "query"_a, "key"_a,
         "cos_sin_cache"_a, "is_neox"_a = true, "head_size"_a = py::none());
}

}  // namespace kp::bindings::rope
