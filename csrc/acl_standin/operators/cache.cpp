#include "acl_standin/operators/operands.h"

using namespace kp::acl;

// The reference promises nothing for a slot out of range, so a negative one is a fault here too.
// It allows any strides, but the kernel of A2 and A3 follows only those from block to block.
KP_STANDIN_OPERATOR(aclnnScatterPaKvCache, const aclTensor* key, aclTensor* keyCacheRef,
                    const aclTensor* slotMapping, const aclTensor* value, aclTensor* valueCacheRef,
                    const aclTensor* compressLensOptional,
                    const aclTensor* compressSeqOffsetOptional, const aclTensor* seqLensOptional,
                    char* cacheModeOptional, char* scatterModeOptional, const aclIntArray*,
                    const aclIntArray*) {
  return first_phase(__func__, workspaceSize, executor, [&](Operands& operands) -> Work {
    const auto is = [](const char* given, const std::string& mode) {
      return !given || given == mode;
    };
    expect(is(cacheModeOptional, "Norm") && is(scatterModeOptional, "None") &&
               !any_given(compressLensOptional, compressSeqOffsetOptional, seqLensOptional),
           "the stand-in models only cacheMode Norm with scatterMode None");
    const Tensor keys = operands.input(key, "key", {ACL_FLOAT16, ACL_BF16, ACL_INT8}, 3);
    const Tensor values = operands.input(value, "value", {keys.type}, 3);
    const Tensor slots = operands.input(slotMapping, "slotMapping", kIndexTypes, 1);
    const Tensor key_cache = operands.input(keyCacheRef, "keyCacheRef", {keys.type}, 4);
    const int64_t blocks = key_cache.shape[0], block_size = key_cache.shape[1];
    const int64_t tokens = slots.shape[0], heads = keys.shape[1];
    expect(keys.shape[0] == tokens && values.shape[0] == tokens && values.shape[1] == heads,
           "key and value must be [tokens, num_head, size], with a slot for each token");
    expect(key_cache.shape == Shape{blocks, block_size, heads, keys.shape[2]},
           "keyCacheRef must be [num_blocks, block_size, num_head, k_head_size]");
    const Tensor value_cache = operands.input_like(valueCacheRef, "valueCacheRef", keys.type,
                                                   {blocks, block_size, heads, values.shape[2]});
    at_most(tokens, blocks * block_size, "the number of tokens", kTilingError);
    expect(is_ascend_950() ||
               (keys.is_contiguous && values.is_contiguous &&
                entry_of(key_cache, 0).is_contiguous && entry_of(value_cache, 0).is_contiguous),
           "key, value and each block of the caches must be contiguous");
    return [=] {
      int64_t token = 0;
      for (const int64_t slot : distinct_integers_of(slots)) {
        const auto place = [&](const Tensor& cache) {
          return entry_of(entry_of(cache, slot / block_size), slot % block_size);
        };
        copy(place(key_cache), entry_of(keys, token));
        copy(place(value_cache), entry_of(values, token++));
      }
    };
  });
}
