#include <algorithm>
#include <map>

#include "npu/call.h"
#include "ops/cache_write/params.h"

namespace kp {
namespace npu {
namespace {

bool is_even(const Heads& heads) {
  int64_t bits = reinterpret_cast<intptr_t>(heads.tokens.data) | heads.stride;
  for (int axis = 0; axis < heads.tokens.axes; ++axis) bits |= heads.tokens.stride[axis];
  return bits % 2 == 0;
}

bool is_even(const CacheWrite& write) {
  return write.head_bytes % 2 == 0 && is_even(write.source) && is_even(write.cache);
}

// The bindings merge heads that lie end to end, and the operator wants as many in keys as in
// values.
CacheWrite with_heads(CacheWrite write, int64_t heads) {
  if (write.source.count != 1 || write.head_bytes % heads != 0) return write;
  write.source.count = write.cache.count = heads;
  write.source.stride = write.cache.stride = write.head_bytes /= heads;
  return write;
}

// They also merge blocks that lie end to end.
Tensor in_blocks(const CacheWrite& write, aclDataType type, int64_t capacity, int64_t block_size) {
  const Rows& slots = write.cache.tokens;
  const int64_t size = bytes_of(type);
  const int64_t block_stride = slots.axes == 2 ? slots.stride[1] : slots.stride[0] * block_size;
  return strided(slots.data, type,
                 {capacity / block_size, block_size, write.cache.count, write.head_bytes / size},
                 {block_stride, slots.stride[0], write.cache.stride, size});
}

bool has_dense_blocks(Tensor cache) {
  cache.data = nullptr;  // it may lie anywhere
  return cache.slice(0, 0, 1).is_dense();
}

// Renumbers the slots as those of a cache that holds only the blocks in use, and gives these.
Integers keep_blocks_in_use(Integers& slots, int64_t block_size) {
  std::map<int64_t, int64_t> places;
  Integers blocks;
  for (int64_t& slot : slots) {
    const auto [place, is_new] = places.emplace(slot / block_size, blocks.size());
    if (is_new) blocks.push_back(place->first);
    slot = place->second * block_size + slot % block_size;
  }
  return blocks;
}

}  // namespace
}  // namespace npu

void reshape_paged_cache(const ReshapePagedCacheParams& p, const Context& context) {
  using namespace npu;
  Call call(context);
  Integers tokens, slots;  // without the padding, which the operator is not said to skip
  const Integers given = call.read_checked(p.slots_name, p.slots, INT64_MIN, p.capacity - 1);
  for (int64_t token = 0; token < p.tokens; ++token) {
    if (given[token] >= 0) tokens.push_back(token), slots.push_back(given[token]);
  }
  if (slots.empty()) return;

  const int64_t heads = std::max(p.key.source.count, p.value.source.count);
  const CacheWrite key = with_heads(p.key, heads), value = with_heads(p.value, heads);
  call.require(key.source.count == value.source.count && key.head_bytes && value.head_bytes,
               "aclnnScatterPaKvCache takes keys and values with the same heads, none empty");
  const aclDataType type = is_even(key) && is_even(value) ? ACL_FLOAT16 : ACL_INT8;  // as bits
  int64_t block_size = 1;
  for (const Rows& rows : {key.cache.tokens, value.cache.tokens}) {
    if (rows.axes == 2) block_size = rows.size[0];
  }
  const auto source = [&](const CacheWrite& write) {
    const int64_t width = write.head_bytes / bytes_of(type);
    const Tensor all = call.input(tensor_of(write.source, type, width), {p.tokens, heads, width});
    return tokens.size() == given.size() ? all : call.gathered(all, tokens);
  };
  const auto plan_write = [&](const Tensor& keys, const Tensor& values) {
    call.plan(kScatterPaKvCache, source(key), keys,
              call.upload(slots, p.capacity > INT32_MAX ? ACL_INT64 : ACL_INT32), source(value),
              values, {}, {}, {}, "Norm", "None", {}, {});
  };

  // The operator accepts strides within a block, and then its kernel for A2 and A3 ignores them.
  const Tensor key_cache = in_blocks(key, type, p.capacity, block_size);
  const Tensor value_cache = in_blocks(value, type, p.capacity, block_size);
  if (has_dense_blocks(key_cache) && has_dense_blocks(value_cache)) {
    plan_write(key_cache, value_cache);
  } else {
    const Integers blocks = keep_blocks_in_use(slots, block_size);
    const Tensor keys = call.gathered(key_cache, blocks);
    const Tensor values = call.gathered(value_cache, blocks);
    plan_write(keys, values);
    call.scatter(key_cache, blocks, keys), call.scatter(value_cache, blocks, values);
  }
  call.run();
}

}  // namespace kp
