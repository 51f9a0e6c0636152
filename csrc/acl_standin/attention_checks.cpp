// The operator's first phase. The limits are those of Huawei's reference for V2 on Atlas A2.
#include <algorithm>

#include "acl_standin/attention.h"

namespace kp::acl {
namespace {

using std::to_string;

void expect(bool holds, const std::string& otherwise) { require(holds, kBadArgument, otherwise); }

void at_most(int64_t value, int64_t limit, const std::string& what) {
  expect(value <= limit, what + " is " + to_string(value) + ", above " + to_string(limit));
}

Tensor operand(const aclTensor* handle, const std::string& name, size_t axes) {
  require(handle, kNullArgument, name + " is null");
  const Tensor& tensor = runtime().tensors.at(handle);
  expect(tensor.shape.size() == axes, name + " must have " + to_string(axes) + " axes");
  expect(tensor.format == ACL_FORMAT_ND, name + " must have the format ND");
  expect(tensor.is_contiguous, name + " must be contiguous");
  expect(tensor.span > 0, name + " is empty, which the stand-in does not model");
  device_bytes(tensor.address, tensor.span, kBadArgument, name);
  return tensor;
}

const aclTensor* only_member(const aclTensorList* list) {
  const auto& members = runtime().lists.at(list);
  expect(members.size() == 1, "the stand-in models only lists of one tensor");
  return members[0];
}

void check_version(int version) {
  const int served = chip_name().rfind("Ascend950", 0) == 0 ? 5 : 2;
  require(version == served, kRuntimeError, chip_name() + " does not run V" + to_string(version));
}

void check_tensors(const AttentionCall& call, const AttentionWork& w) {
  expect(w.q.type == ACL_FLOAT16 || w.q.type == ACL_BF16, "query must be fp16 or bf16");
  for (const Tensor* other : {&w.k, &w.v, &w.out}) {
    expect(other->type == w.q.type, "key, value and attentionOut must have the type of query");
  }
  for (const Tensor* input : {&w.q, &w.k, &w.v}) {
    expect(w.out.address >= input->address + input->span ||
               input->address >= w.out.address + w.out.span,
           "attentionOut overlaps an input");
  }
  const Shape &q = w.q.shape, &k = w.k.shape;
  expect(k == w.v.shape, "key and value differ in shape");
  expect(q == w.out.shape, "query and attentionOut differ in shape");
  expect(q[0] == k[0] && q[3] == k[3], "query and key differ in B or D");

  const int64_t heads = q[w.head_axis], kv_heads = k[w.head_axis];
  expect(call.heads == heads, "numHeads is not the N of query");
  expect((call.kv_heads ? call.kv_heads : heads) == kv_heads,
         "numKeyValueHeads is not the N of key");
  expect(heads % kv_heads == 0, "numKeyValueHeads does not divide numHeads");
  at_most(heads / kv_heads, 64, "numHeads / numKeyValueHeads");
  at_most(q[0], 65536, "the batch size B");
  at_most(heads, 256, "the head count N");
  at_most(q[3], 512, "the head size D");
  if (q[w.token_axis] > 1) {
    at_most(std::max(q[w.token_axis], k[w.token_axis]), 20971520, "the length S");
    expect(q[3] % 16 == 0, "with several queries, the head size D must be a multiple of 16");
  }
}

void set_mask(const AttentionCall& call, AttentionWork& w) {
  const bool single = w.q.shape[w.token_axis] == 1;  // sparseMode then has no effect
  if (single || call.sparse_mode == 0) {
    expect(!call.mask, "attenMask would have to be a full mask, which the stand-in does not model");
    return;
  }
  expect(call.sparse_mode == 2 || call.sparse_mode == 3, "the stand-in has sparseMode 0, 2 and 3");
  expect(call.mask, "sparseMode 2 and 3 need attenMask");
  const size_t axes = std::clamp<size_t>(runtime().tensors.at(call.mask).shape.size(), 2, 4);
  const Tensor mask = operand(call.mask, "attenMask", axes);
  Shape due(axes, 1);
  due[axes - 1] = due[axes - 2] = kMaskSide;
  expect(mask.shape == due, "sparseMode 2 and 3 need an attenMask of 2048 by 2048");
  expect(mask.span == kMaskSide * kMaskSide, "attenMask must be bool, int8 or uint8");
  w.triangle = mask;
  w.mask = call.sparse_mode == 2 ? Mask::causal_top_left : Mask::causal;
}

Shape kv_lens_of(const AttentionCall& call, const AttentionWork& w) {
  if (!call.kv_lens) return {};
  Shape lens = runtime().int_arrays.at(call.kv_lens);
  const size_t batch = w.q.shape[0];
  expect(lens.size() == 1 || lens.size() >= batch, "actualSeqLengthsKv needs 1 or B entries");
  lens.resize(batch, int64_t{lens[0]});
  for (const int64_t length : lens) {
    expect(length >= 0 && length <= w.k.shape[w.token_axis], "actualSeqLengthsKv is out of range");
  }
  return lens;
}

}  // namespace

void plan_attention(const AttentionCall& call, uint64_t* workspace_bytes,
                    aclOpExecutor** executor) {
  const int device = current_device();
  check_version(call.version);
  require(call.layout && workspace_bytes && executor, kNullArgument,
          "inputLayout, workspaceSize or executor is null");
  const std::string layout = call.layout;
  expect(layout == "BNSD" || layout == "BSND", "the stand-in has the layouts BNSD and BSND");
  expect(call.inner_precise == 0 || call.inner_precise == 2,
         "the stand-in models only the high-precision modes of innerPrecise, 0 and 2");
  expect(!call.uses_more, "the stand-in models no quantisation, paging, padding, prefix or lse");

  std::vector tensors{call.query, only_member(call.key), only_member(call.value), call.out};
  AttentionWork work{};
  work.q = operand(tensors[0], "query", 4);
  work.k = operand(tensors[1], "key", 4);
  work.v = operand(tensors[2], "value", 4);
  work.out = operand(tensors[3], "attentionOut", 4);
  work.scale = static_cast<float>(call.scale);
  work.head_axis = layout == "BNSD" ? 1 : 2;
  work.token_axis = 3 - work.head_axis;
  check_tensors(call, work);
  set_mask(call, work);
  work.kv_lens = kv_lens_of(call, work);
  if (call.mask) tensors.push_back(call.mask);

  *workspace_bytes = work.workspace_bytes();
  *executor = runtime().executors.add<aclOpExecutor>(
      {device, tensors, *workspace_bytes, [work](const void* workspace) { work.run(workspace); }});
}

}  // namespace kp::acl
