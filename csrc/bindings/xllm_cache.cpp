#include "bindings/launch.h"
#include "bindings/module.h"
#include "core/cache.h"

namespace kp::bindings {
namespace {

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
  if (keys.count() + values.count() == 0) return;

  params.capacity = key_cache.count(2);
  launch(kp::reshape_paged_cache, params, key_cache);
}

void block_copy(py::handle key_cache_ptrs, py::handle value_cache_ptrs, py::handle src_,
                py::handle dst_, py::handle cum_sum_, py::handle numel_per_block,
                py::handle cache_dtype) {
  constexpr const char* op = "block_copy";
  const Array key_caches({op, "key_cache_ptrs", key_cache_ptrs}),
      value_caches({op, "value_cache_ptrs", value_cache_ptrs}),
      src({op, "src_block_indices", src_}), dst({op, "dst_block_indices", dst_}),
      cum_sum({op, "cum_sum", cum_sum_});
  const int64_t element_bytes = Argument{op, "cache_dtype", cache_dtype}.dtype_bytes();

  // Any int32 index times the block's bytes then fits in 64 bits.
  const int64_t numel =
      Argument{op, "numel_per_block", numel_per_block}.integer(0, UINT32_MAX / element_bytes);
  for (const Array* addresses : {&key_caches, &value_caches}) addresses->expect_type(kInt64);
  for (const Array* indices : {&src, &dst, &cum_sum}) indices->expect_type(kInt32);
  key_caches.expect_ndim(1, 1, "[layers]");
  value_caches.expect_shape_of(key_caches);
  src.expect_ndim(1, 1, "[sources]");
  cum_sum.expect_shape_of(src);
  dst.expect_ndim(1, 1, "[destinations]");
  for (const Array* other : {&value_caches, &src, &dst, &cum_sum}) {
    other->expect_on_device_of(key_caches);
  }
  if (key_caches.count() == 0 || src.count() == 0 || dst.count() == 0 || numel == 0) return;

  launch(kp::block_copy,
         {key_caches.count(), src.count(), dst.count(), numel * element_bytes,
          key_caches.as<int64_t>(), value_caches.as<int64_t>(), src.as<int32_t>(),
          dst.as<int32_t>(), cum_sum.as<int32_t>()},
         key_caches);
}

}  // namespace
}  // namespace kp::bindings

KP_MODULE(xllm_cache, "Writes and copies in a paged KV cache.", module) {
  using namespace pybind11::literals;
  if (kp::reshape_paged_cache) {
    module.def("reshape_paged_cache", kp::bindings::reshape_paged_cache, "slot_ids"_a, "keys"_a,
               "values"_a, "key_cache"_a, "value_cache"_a,
               "reshape_paged_cache(slot_ids, keys, values, key_cache, value_cache)\n--\n\n"
               "Writes each token to its slot of the caches. Negative slots are skipped.");
  }
  if (kp::block_copy) {
    module.def("block_copy", kp::bindings::block_copy, "key_cache_ptrs"_a, "value_cache_ptrs"_a,
               "src_block_indices"_a, "dst_block_indices"_a, "cum_sum"_a, "numel_per_block"_a,
               "cache_dtype"_a,
               "block_copy(key_cache_ptrs, value_cache_ptrs, src_block_indices, dst_block_indices, "
               "cum_sum, numel_per_block, cache_dtype)\n--\n\n"
               "Copies blocks within every layer's caches. It is given addresses, so it cannot "
               "check that a block exists.");
  }
}
