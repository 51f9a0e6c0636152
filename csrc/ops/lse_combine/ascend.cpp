#include "core/math.h"
#include "npu/call.h"
#include "ops/lse_combine/params.h"

namespace kp {

void lse_combine(const LseCombineParams& p, const Context& context) {
  using namespace npu;
  Call call(context);
  call.require(p.width % 8 == 0 && p.width <= 512,
               "aclnnAttentionUpdate takes head sizes in steps of 8, up to 512");
  const Integers shape{p.rows, p.width};
  const auto natural = [&](const Rows& lse) {
    const Tensor given = call.input(tensor_of(lse, ACL_FLOAT, 1), {p.rows});
    if (p.to_base_2 != 1) return given;
    const Tensor converted = call.temporary(ACL_FLOAT, {p.rows});
    call.plan(kDiv, given, call.upload_floats({kLog2E}), converted);
    return converted;
  };
  const auto part = [&](const AnyRows& rows) {
    return call.input(tensor_of(rows, p.width), shape);
  };
  const Tensor out = tensor_of(p.out, p.width);
  const bool is_in_place = out.data == p.first.rows.data || out.data == p.second.rows.data;
  call.plan(kAttentionUpdate, {natural(p.first_lse), natural(p.second_lse)},
            {part(p.first), part(p.second)}, /*without lseOut*/ 0,
            is_in_place ? call.late_output(out, shape, out.type) : call.output(out, shape), {});
  call.run();
}

}  // namespace kp
