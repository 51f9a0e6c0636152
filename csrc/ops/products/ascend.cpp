#include <algorithm>

#include "npu/steps.h"
#include "ops/products/params.h"

namespace kp {
namespace npu {
namespace {

const Lacks kFp8Product{"fp8_scaled_matmul"};

// The operator takes [groups, k, n], which may be a transposed view.
void plan_product(Call& call, const GroupGemmParams& p, const Tensor& a, const Integers& counts,
                  const Tensor& out) {
  constexpr int64_t kOneOutput = 3, kAlongRows = 0, kCounts = 1, kNoActivation = 0;
  const int64_t n = out.shape[1], size = bytes_of(a.type);
  const Integers shape{p.groups, n, p.k};
  const Tensor b = call.input(strided(p.b.data, a.type, shape, {p.b.group, p.b.row, size}), shape);
  List bias;
  if (p.b.bias) {
    const aclDataType type = type_of(p.b.bias.type);
    call.require(a.type != ACL_FLOAT16 || type == ACL_FLOAT16,
                 "aclnnGroupedMatmulV5 takes an fp16 product's bias in fp16");
    const Tensor given =
        strided(p.b.bias.data, type, {p.groups, n}, {p.b.bias_group, bytes_of(type)});
    bias = {call.input(given, given.shape, a.type == ACL_FLOAT16 ? ACL_FLOAT16 : ACL_FLOAT)};
  }
  call.plan(kGroupedMatmulV5, {a}, {b.transposed(1, 2)}, bias, {}, {}, {}, {}, {},
            call.upload(counts, ACL_INT64), {}, {}, {}, kOneOutput, kAlongRows, kCounts,
            kNoActivation, {}, {out}, {}, {});
}

// The activations take a row's gates first, and then its ups.
Tensor gates_first(Call& call, const Gating& gating, const Tensor& both) {
  if (gating.first_gate == 0 && gating.step == 1) return both;
  const int64_t width = both.shape[1] / 2;
  const Tensor ordered = call.temporary(both.type, both.shape);
  for (const bool is_up : {false, true}) {
    Tensor half = both.slice(1, gating.row_of(0, is_up), width);
    half.strides[1] = gating.step;
    call.plan(kInplaceCopy, ordered.slice(1, is_up * width, width), half);
  }
  return ordered;
}

}  // namespace
}  // namespace npu

// Its steps ask for their own.
int64_t group_gemm_scratch_bytes(const GroupGemmParams&) { return 0; }

void group_gemm(const GroupGemmParams& p, const Context& context) {
  using namespace npu;
  Call call(context);
  call.require(!p.b.scales.data && !p.b.exponents, "Atlas A2 and A3 have no FP8 and no MXFP4");
  call.require(!p.gating.alphas && !p.gating.limits && !p.gating.offsets,
               "aclnnClippedSwiglu takes the same numbers for all experts");
  call.require(p.groups <= 1024 && p.k > 0 && p.k < 65536,
               "aclnnGroupedMatmulV5 takes up to 1,024 groups, and a k from 1 to 65,535");
  const Integers all = call.read(tensor_of(p.counts));
  int64_t first = 0, end = 0;
  for (int64_t group = 0; group < p.first_group + p.groups; ++group) {
    call.check_index("token_count", group, all[group], 0, p.m - end);
    end += all[group];
    if (group < p.first_group) first = end;
  }
  const int64_t rows = end - first;
  if (rows == 0) return;

  Tensor a = tensor_of(p.a, p.k);
  if (p.sources) {
    Integers tokens = call.read(row_major(p.sources + first, ACL_INT32, {rows}));
    for (int64_t& token : tokens) token /= p.topk;
    a = call.gathered(a, tokens);
  } else {
    a = call.input(a.slice(0, first, rows), {rows, p.k});
  }
  const Integers counts(all.begin() + p.first_group, all.begin() + p.first_group + p.groups);
  const Tensor out = call.output(tensor_of(p.out, p.n).slice(0, first, rows), {rows, p.n});
  const Tensor product = p.gating ? call.temporary(a.type, {rows, 2 * p.n}) : out;
  plan_product(call, p, a, counts, product);
  if (p.gating.kind == Gating::Kind::plain) {
    plan_act_and_mul(call, p.gating.activation, gates_first(call, p.gating, product), out);
  } else if (p.gating) {
    plan_clamped_swiglu(call, p.gating.clamped, gates_first(call, p.gating, product), false, out);
  }
  call.run();
}

// The rows of other ranks' experts were never written, so they are cleared first.
void sum_experts(const SumExpertsParams& p, const Context& context) {
  using namespace npu;
  Call call(context);
  const int64_t entries = p.tokens * p.topk;
  const Tensor out = tensor_of(p.out, p.width);
  if (entries == 0) {
    call.plan(kInplaceZero, out);
    return call.run();
  }
  const Integers ids = call.read(tensor_of(p.ids));
  const auto before = [&](int64_t expert) -> int64_t {
    return std::count_if(ids.begin(), ids.end(), [=](int64_t id) { return id < expert; });
  };
  const int64_t first = before(p.first_expert), end = before(p.end_expert);
  const Tensor rows = row_major(p.rows.data, type_of(p.rows.type), {entries, p.width});
  if (first > 0) call.plan(kInplaceZero, rows.slice(0, 0, first));
  if (end < entries) call.plan(kInplaceZero, rows.slice(0, end, entries - end));
  plan_weighted_sum(call, call.input(rows, rows.shape, out.type),
                    row_major(p.places, ACL_INT32, {entries}), tensor_of(p.weights, p.topk), p.topk,
                    out);
  call.run();
}

}  // namespace kp
