#include "bindings/launch.h"
#include "bindings/module.h"
#include "ops/cache_scaled/params.h"
#include "ops/cache_write/params.h"

namespace kp::bindings::cache_scaled {

using Part = ScaledCacheParams::Part;

// Whether kv_cache_dtype names FP8. Engines keep such a cache as bytes too.
bool is_scaled(const Argument& kind, const Array& cache, const Array& source) {
  source.float_type();
  const bool scaled = kind.choice({"auto", "fp8", "fp8_e4m3"}) > 0;
  if (!scaled) cache.expect_type_of(source);
  if (scaled && cache.type != kUInt8) cache.expect_type(kFloat8);
  return scaled;
}

const float* scale_in(const Argument& scale, const Array* array, bool is_needed) {
  if (is_needed && !array) scale.wrong_type("an fp32 array of one element, as the cache is FP8");
  return array ? array->one_float() : nullptr;
}

void write(const ScaledCacheParams& p, bool scaled, const Array& cache) {
  if (scaled) return launch(kp::write_scaled_cache, p, cache);
  const auto as_bytes = [](const Part& part) {
    return CacheWrite{part.source.heads, part.cache.heads, part.width * size_of(part.source.type)};
  };
  launch(
      kp::reshape_paged_cache,
      {p.tokens, p.capacity, p.slots, as_bytes(p.first), as_bytes(p.second), p.op, "slot_mapping"},
      cache);
}

void reshape_and_cache_flash(py::handle key_, py::handle value_, py::handle key_cache_,
                             py::handle value_cache_, py::handle slot_mapping, py::handle kind,
                             py::handle k_scale_, py::handle v_scale_) {
  constexpr const char* op = "reshape_and_cache_flash";
  const Array key({op, "key", key_}), value({op, "value", value_}),
      key_cache({op, "key_cache", key_cache_}), value_cache({op, "value_cache", value_cache_}),
      slots({op, "slot_mapping", slot_mapping});
  const OptionalArray k_scale({op, "k_scale", k_scale_}), v_scale({op, "v_scale", v_scale_});
  slots.expect_ndim(1, 1, "[tokens]");
  key_cache.expect_ndim(4, 4, "[blocks, block_size, heads, head_size]");
  bool scaled = false;
  const auto part = [&](const Array& source, const Array& cache, const Argument& name,
                        const Array* scale) {
    scaled = is_scaled({op, "kv_cache_dtype", kind}, cache, source);
    source.expect_ndim(3, 3, "[tokens, heads, head_size]");
    source.expect_shape({slots.count(), source.size(1), source.size(2)});
    cache.expect_shape({key_cache.size(0), key_cache.size(1), source.size(1), source.size(2)});
    cache.expect_output({&key, &value, &slots, k_scale, v_scale});
    return Part{source.any_heads(),
                {Float::fp8, cache.heads()},
                source.size(2),
                scale_in(name, scale, scaled)};
  };
  const ScaledCacheParams p{op,
                            slots.count(),
                            key_cache.count(2),
                            slots.indices(),
                            part(key, key_cache, {op, "k_scale", k_scale_}, k_scale),
                            part(value, value_cache, {op, "v_scale", v_scale_}, v_scale)};
  key_cache.expect_output({&value_cache});
  const Writes writes({&key_cache, &value_cache}, {&key, &value, k_scale, v_scale});
  if (key.count() + value.count() > 0) write(p, scaled, key_cache);
}

void concat_and_cache_mla(py::handle kv_c, py::handle k_pe, py::handle kv_cache,
                          py::handle slot_mapping, py::handle kind, py::handle scale_) {
  constexpr const char* op = "concat_and_cache_mla";
  const Array latent({op, "kv_c", kv_c}), rotated({op, "k_pe", k_pe}),
      cache({op, "kv_cache", kv_cache}), slots({op, "slot_mapping", slot_mapping});
  const OptionalArray scale({op, "scale", scale_});
  const bool scaled = is_scaled({op, "kv_cache_dtype", kind}, cache, latent);
  rotated.expect_type_of(latent);
  slots.expect_ndim(1, 1, "[tokens]");
  for (const Array* source : {&latent, &rotated}) {
    source->expect_ndim(2, 2, "[tokens, width]");
    source->expect_shape({slots.count(), source->size(1)});
  }
  const int64_t width = latent.size(1) + rotated.size(1);
  if (!(cache.ndim == 3 || (cache.ndim == 4 && cache.size(2) == 1)) || cache.size(-1) != width) {
    cache.wrong_shape("[blocks, block_size, " + std::to_string(width) + "], or that with one head");
  }
  cache.expect_output({&latent, &rotated, &slots, scale});

  const float* factor = scale_in({op, "scale", scale_}, scale, scaled);
  const auto part = [&](const Array& source, int64_t first) {
    Heads slot_rows{cache.rows(), 1, 0};
    slot_rows.tokens.data += first * cache.element_bytes;
    return Part{{source.float_type(), {source.rows(), 1, 0}},
                {Float::fp8, slot_rows},
                source.size(1),
                factor};
  };
  const ScaledCacheParams p{op,
                            slots.count(),
                            cache.count(2),
                            slots.indices(),
                            part(latent, 0),
                            part(rotated, latent.size(1))};
  const Writes writes({&cache}, {&latent, &rotated, scale});
  if (p.tokens * width > 0) write(p, scaled, cache);
}

void add_to_xllm_cache(py::module_& module) {
  if (!kp::write_scaled_cache || !kp::reshape_paged_cache) return;
  const auto none = py::none();
  define(module, "reshape_and_cache_flash", reshape_and_cache_flash,
         "Writes each token to its slot of the caches, which may be FP8.", "key"_a, "value"_a,
         "key_cache"_a, "value_cache"_a, "slot_mapping"_a, "kv_cache_dtype"_a = "auto",
         "k_scale"_a = none, "v_scale"_a = none);
  define(module, "concat_and_cache_mla", concat_and_cache_mla,
         "Writes each token's latent, and then its rotated key, to its slot.", "kv_c"_a, "k_pe"_a,
         "kv_cache"_a, "slot_mapping"_a, "kv_cache_dtype"_a = "auto", "scale"_a = none);
}

}  // namespace kp::bindings::cache_scaled
