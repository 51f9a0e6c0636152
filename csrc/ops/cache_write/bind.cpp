#include "bindings/launch.h"
#include "bindings/module.h"
#include "ops/cache_write/params.h"

namespace kp::bindings::cache_write {

CacheWrite cache_write(const Array& source, const Array& cache, const Array& slots) {
  if (source.element_bytes != 1) source.float_type();
  cache.expect_type_of(source);
  if (source.ndim < 3 || source.count(source.ndim - 2) != slots.count()) {
    source.wrong_shape("[tokens, heads, head_size] with one token for each of the " +
                       std::to_string(slots.count()) + " slot_ids");
  }
  if (cache.ndim != 4 || cache.size(2) != source.size(-2) || cache.size(3) != source.size(-1)) {
    cache.wrong_shape("[blocks, block_size, " + std::to_string(source.size(-2)) + ", " +
                      std::to_string(source.size(-1)) + "] to hold " + source.name);
  }

  // Heads that lie end to end on both sides move as one.
  CacheWrite write{source.heads(), cache.heads(), source.size(-1) * source.element_bytes};
  if (write.source.stride == write.head_bytes && write.cache.stride == write.head_bytes) {
    write.head_bytes *= write.source.count;
    write.source.count = write.cache.count = 1;
  }
  return write;
}

void reshape_paged_cache(py::handle slot_ids, py::handle keys_, py::handle values_,
                         py::handle key_cache_, py::handle value_cache_) {
  constexpr const char* op = "reshape_paged_cache";
  const Array slots({op, "slot_ids", slot_ids}), keys({op, "keys", keys_}),
      values({op, "values", values_}), key_cache({op, "key_cache", key_cache_}),
      value_cache({op, "value_cache", value_cache_});
  ReshapePagedCacheParams params{slots.count(), 0, slots.indices(),
                                 cache_write(keys, key_cache, slots),
                                 cache_write(values, value_cache, slots)};
  if (!value_cache.shares_leading_shape(key_cache, 2)) {
    value_cache.wrong_shape("the blocks of key_cache, " + describe(key_cache.leading_shape(2)));
  }
  key_cache.expect_output({&value_cache, &keys, &values, &slots});
  value_cache.expect_output({&keys, &values, &slots});
  const Writes writes({&key_cache, &value_cache}, {&keys, &values});
  if (keys.count() + values.count() == 0) return;

  params.capacity = key_cache.count(2);
  launch(kp::reshape_paged_cache, params, key_cache);
}

void add_to_xllm_cache(py::module_& module) {
  if (!kp::reshape_paged_cache) return;
  define(module, "reshape_paged_cache", reshape_paged_cache,
         "Writes each token to its slot of the caches. Negative slots are skipped.", "slot_ids"_a,
         "keys"_a, "values"_a, "key_cache"_a, "value_cache"_a);
}

}  // namespace kp::bindings::cache_write
