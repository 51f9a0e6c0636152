#include <algorithm>

#include "npu/call.h"
#include "ops/moe_index/params.h"

namespace kp {

// The operator sorts rows along with their ids. Rows that hold their own numbers become `dst_src`.
void moe_compute_index(const MoeComputeIndexParams& p, const Context& context) {
  using namespace npu;
  constexpr int64_t kDropless = 0, kCounts = 2;
  Call call(context);
  const Tensor sizes = row_major(p.expert_sizes, ACL_INT32, {p.experts});
  if (p.entries == 0) {
    call.plan(kInplaceZero, sizes);
    return call.run();
  }
  const Integers ids = call.read_checked(p.ids_name, p.ids, INT64_MIN, p.experts - 1);
  call.require(*std::min_element(ids.begin(), ids.end()) >= 0,
               "aclnnMoeInitRoutingV2 takes no negative id");
  call.require(p.entries <= 1 << 24, "aclnnMoeInitRoutingV2 is given at most 2^24 entries");

  const Integers column{p.entries, 1}, flat{p.entries};
  const Tensor dst_src = call.late_output(row_major(p.dst_src, ACL_INT32, flat), column, ACL_FLOAT);
  call.plan(kMoeInitRoutingV2, call.counting(p.entries, ACL_FLOAT).reshaped(column),
            call.input(tensor_of(p.ids), column, ACL_INT32), /*activeNum*/ 0, /*expertCapacity*/ 0,
            p.experts, kDropless, kCounts, false, dst_src,
            call.output(row_major(p.src_dst, ACL_INT32, flat), flat),
            call.output(sizes, sizes.shape), call.temporary(ACL_INT32, sizes.shape));
  call.run();
}

}  // namespace kp
