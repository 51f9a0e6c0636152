#include "npu/call.h"
#include "ops/rope/params.h"

namespace kp {

// The operator gets the rotated part of each head, in the type of the cache.
void rotary_embedding(const RotaryEmbeddingParams& p, const Context& context) {
  using namespace npu;
  Call call(context);
  const aclDataType type = type_of(p.cache_dtype);
  const int64_t rotated = 2 * p.pairs;
  call.require(rotated * bytes_of(type) % 64 == 0,
               "aclnnRopeWithSinCosCache rotates a multiple of 32 elements, or of 16 in fp32");
  call.read_checked("positions", p.positions, 0, p.max_positions - 1);

  // It takes no empty tensor. One head of the other stands in, and its result is dropped.
  const auto connect = [&](const Heads& heads, const Heads& other) {
    const Heads given = heads.count > 0 ? heads : Heads{other.tokens, 1, 0};
    const Tensor view = tensor_of(given, type_of(p.dtype), rotated);
    const Integers shape{p.tokens, given.count * rotated};
    return std::pair(call.input(view, shape, type), heads.count > 0
                                                        ? call.late_output(view, shape, type)
                                                        : call.temporary(type, shape));
  };
  const auto [query, query_out] = connect(p.query, p.key);
  const auto [key, key_out] = connect(p.key, p.query);
  const Tensor cache = call.input(tensor_of(p.cache, type, rotated), {p.max_positions, rotated});
  call.plan(kRopeWithSinCosCache, call.input(tensor_of(p.positions), {p.tokens}, ACL_INT64), query,
            key, cache, {}, rotated, p.is_neox, query_out, key_out);
  call.run();
}

}  // namespace kp
