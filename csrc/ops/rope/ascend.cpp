#include "npu/steps.h"
#include "ops/rope/params.h"

namespace kp {

void rotary_embedding(const RotaryEmbeddingParams& p, const Context& context) {
  using namespace npu;
  Call call(context);
  const int64_t rotated = 2 * p.pairs;
  call.read_checked("positions", p.positions, 0, p.max_positions - 1);
  const Tensor query = tensor_of(p.query, type_of(p.dtype), rotated);
  const Tensor key = tensor_of(p.key, type_of(p.dtype), rotated);
  const Tensor cache = tensor_of(p.cache, type_of(p.cache_dtype), rotated);
  plan_rope(call, call.input(tensor_of(p.positions), {p.tokens}, ACL_INT64),
            call.input(cache, {p.max_positions, rotated}), p.is_neox, {query, query}, {key, key});
  call.run();
}

}  // namespace kp
