#include "npu/call.h"
#include "ops/moe_expand/params.h"

namespace kp {

void moe_expand_input(const MoeExpandParams& p, const Context& context) {
  using namespace npu;
  Call call(context);
  const Integers given = call.read_checked("gather_index", p.sources, INT64_MIN, p.tokens - 1);
  int64_t first = 0, end = p.entries;
  if (p.starts) {
    const Integers starts = call.read(tensor_of(p.starts));
    for (int64_t expert = 0; expert <= p.end_expert; ++expert) {
      call.check_index("cusum_token_count", expert, starts[expert], 0, p.entries);
    }
    first = starts[p.first_expert], end = starts[p.end_expert];
  }
  Integers sources, places;
  for (int64_t entry = first; entry < end; ++entry) {
    if (given[entry] >= 0) sources.push_back(given[entry]), places.push_back(entry - first);
  }

  const Tensor input = tensor_of(p.input, ACL_INT8, p.row_bytes);
  const Tensor out = tensor_of(p.out, ACL_INT8, p.row_bytes);
  if (sources.size() == given.size()) {
    call.plan(kIndexSelect, input, 0, tensor_of(p.sources), out);
  } else {
    call.plan(kInplaceZero, out);
    if (!sources.empty()) call.scatter(out, places, call.gathered(input, sources));
  }
  call.run();
}

}  // namespace kp
