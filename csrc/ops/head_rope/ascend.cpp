#include <algorithm>

#include "npu/steps.h"
#include "ops/head_rope/params.h"

namespace kp {

// `to` is [tokens, pairs], and each of its columns comes from that pair's axis. The operator can do
// this itself, but only for a few models' sections.
static void choose_angles(npu::Call& call, const HeadRopeParams& p, const AnyRows& angles,
                          const npu::Tensor& to) {
  using namespace npu;
  const Tensor from = call.input(tensor_of(angles, p.pairs), {3 * p.tokens, p.pairs});
  const auto copy = [&](int axis, int first, int count, int step) {
    const auto columns = [&](const Tensor& all) {
      Tensor part = all.slice(1, first, count);
      part.strides[1] = step;
      return part;
    };
    if (count == 0) return;
    call.plan(kInplaceCopy, columns(to), columns(from.slice(0, axis * p.tokens, p.tokens)));
  };
  copy(0, 0, p.pairs, 1);
  for (int axis = 1, first = p.sections[0]; axis < 3; first += p.sections[axis++]) {
    if (p.sections_take_turns) {
      copy(axis, axis, std::min(p.sections[axis], (p.pairs - axis + 2) / 3), 3);
    } else {
      copy(axis, first, p.sections[axis], 1);
    }
  }
}

// The operators have one type, so unlike ones meet in fp32.
void head_rope(const HeadRopeParams& p, const Context& context) {
  using namespace npu;
  Call call(context);
  call.require(p.weight_offset == 0 || p.weight_offset == 1, "CANN's norms add 0 or 1 to a weight");
  const Float own = p.q.type;
  const bool is_one_type = p.cos.type == own && p.sin.type == own &&
                           (!p.q_weight || (p.q_weight.type == own && p.k_weight.type == own));
  const aclDataType type = is_one_type ? type_of(own) : ACL_FLOAT;
  const int64_t rotated = 2 * p.pairs;

  Tensor positions, cache;
  if (p.positions) {
    call.read_checked("position_ids", p.positions, 0, p.max_positions - 1);
    positions = call.input(tensor_of(p.positions), {p.tokens}, ACL_INT64);
    cache = call.input(tensor_of(p.cos, rotated), {p.max_positions, rotated}, type);
  } else {
    positions = call.counting(p.tokens, ACL_INT64);
    cache = call.temporary(type, {p.tokens, rotated});
    choose_angles(call, p, p.cos, cache.slice(1, 0, p.pairs));
    choose_angles(call, p, p.sin, cache.slice(1, p.pairs, p.pairs));
  }

  // A normalised head is stored whole, and then its rotated part is stored over that.
  const auto rotation = [&](const AnyHeads& heads, const AnyRow& weight) -> Rotation {
    const Tensor part = tensor_of(heads.heads, type_of(own), rotated);
    if (!weight || part.count() == 0) return {part, part};
    const Tensor whole = tensor_of(heads.heads, type_of(own), p.head_size);
    const Integers shape{p.tokens, heads.heads.count, p.head_size};
    const Tensor normalised = call.late_output(whole, shape, type);
    call.plan(p.weight_offset == 0 ? kRmsNorm : kGemmaRmsNorm, call.input(whole, shape, type),
              call.input(tensor_of(weight, p.head_size), {p.head_size}, type), p.eps, normalised,
              call.temporary(ACL_FLOAT, {p.tokens, heads.heads.count, 1}));
    return {normalised.slice(2, 0, rotated), part};
  };
  plan_rope(call, positions, cache, p.is_neox, rotation(p.q, p.q_weight),
            rotation(p.k, p.k_weight));
  call.run();
}

}  // namespace kp
