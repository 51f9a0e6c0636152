// The operator's first phase. The limits are those of Huawei's reference for Atlas A2.
#include <algorithm>
#include <numeric>

#include "acl_standin/operators/attention.h"

namespace kp::acl {
namespace {

using std::to_string;

enum Axis { kOuter, kToken, kHead, kSize };

void check_version(int version) {
  require((version == 5) == is_ascend_950(), kRuntimeError,
          chip_name() + " does not run V" + to_string(version));
}

Tensor reshaped(Tensor tensor, const Shape& shape) {
  tensor.shape = tensor.strides = shape;
  std::exclusive_scan(shape.rbegin(), shape.rend(), tensor.strides.rbegin(), int64_t{1},
                      std::multiplies<>());
  return tensor;
}

// From BSND, BNSD or TND.
Tensor by_token(Tensor tensor, const std::string& layout) {
  const Shape shape = tensor.shape;
  if (layout == "TND") return reshaped(tensor, {1, shape[0], shape[1], shape[2]});
  tensor = reshaped(tensor, shape);
  if (layout == "BNSD") {
    std::swap(tensor.shape[kToken], tensor.shape[kHead]);
    std::swap(tensor.strides[kToken], tensor.strides[kHead]);
    tensor.measure();
  }
  return tensor;
}

void take_tensors(const AttentionCall& call, Operands& operands, AttentionWork& w) {
  const std::string layout = call.layout;
  const size_t axes = w.is_packed ? 3 : 4;
  const Tensor q = operands.input(call.query, "query", kFloatTypes, axes, Strides::contiguous);
  expect(q.type != ACL_FLOAT, "query must be fp16 or bf16");
  w.q = by_token(q, layout);
  expect(call.heads == w.q.shape[kHead], "numHeads is not the N of query");
  const int64_t kv_heads = call.kv_heads ? call.kv_heads : call.heads;
  expect(kv_heads > 0 && call.heads % kv_heads == 0, "numKeyValueHeads does not divide numHeads");

  // A paged cache is [blocks, blockSize, H], whatever the layout.
  const auto cached = [&](const aclTensor* handle, const char* name) {
    const Tensor t =
        operands.input(handle, name, {q.type}, call.table ? 3 : axes, Strides::contiguous);
    if (!call.table) return by_token(t, layout);
    expect(t.shape[1] == call.block_size && t.shape[2] % kv_heads == 0,
           name + std::string(" must be [blocknum, blockSize, numKeyValueHeads * D]"));
    at_most(t.shape[2], 65535, "a cache's H");
    return reshaped(t, {t.shape[0], t.shape[1], kv_heads, t.shape[2] / kv_heads});
  };
  const auto but_for_size = [](Shape shape, int64_t size) { return shape.back() = size, shape; };
  w.k = cached(operands.only_member(call.key, "key"), "key");
  w.v = cached(operands.only_member(call.value, "value"), "value");
  const int64_t size = w.q.shape[kSize], value_size = w.v.shape[kSize];
  const bool may_be_narrower = w.is_packed && !call.table && size == 192 && value_size == 128;
  expect(w.v.shape == but_for_size(w.k.shape, may_be_narrower ? value_size : w.k.shape[kSize]),
         "key and value differ in shape");
  expect(size == w.k.shape[kSize] && (call.table || w.q.shape[kOuter] == w.k.shape[kOuter]),
         "query and key differ in B or D");
  expect(kv_heads == w.k.shape[kHead], "numKeyValueHeads is not the N of key");

  expect(!call.query_rope == !call.key_rope, "queryRope and keyRope come together");
  if (call.query_rope) {
    w.q_rope = by_token(operands.input_like(call.query_rope, "queryRope", q.type,
                                            but_for_size(q.shape, 64), Strides::contiguous),
                        layout);
    w.k_rope = cached(call.key_rope, "keyRope");
    expect(w.k_rope.shape == but_for_size(w.k.shape, 64), "keyRope must be as key, with a D of 64");
  }
  if (call.sink) {
    expect(w.is_packed && q.type == ACL_BF16 && (value_size == 64 || value_size == 128),
           "learnableSink needs TND, bf16, and a value D of 64 or 128");
    w.sink = operands.input_like(call.sink, "learnableSink", ACL_BF16, {call.heads});
  }
  w.out = by_token(
      operands.output(call.out, "attentionOut", q.type, but_for_size(q.shape, value_size)), layout);
  if (call.has_lse) {
    const Shape& s = w.q.shape;
    const Shape shape =
        w.is_packed ? Shape{s[kToken], s[kHead], 1} : Shape{s[kOuter], s[kHead], s[kToken], 1};
    w.lse = by_token(operands.output(call.lse, "softmaxLse", ACL_FLOAT, shape),
                     w.is_packed ? "TND" : "BNSD");
  }
}

Shape lengths_of_each(const aclIntArray* handle, const std::string& name, size_t batch,
                      int64_t most) {
  Shape lengths = handle ? runtime().int_arrays.at(handle) : Shape{most};
  expect(lengths.size() == 1 || lengths.size() >= batch, name + " needs 1 or B entries");
  lengths.resize(batch, int64_t{lengths[0]});
  for (const int64_t length : lengths) {
    expect(length >= 0 && length <= most, name + " is out of range");
  }
  return lengths;
}

Shape lengths_from_ends(const aclIntArray* handle, const std::string& name, int64_t tokens) {
  expect(handle, "TND needs " + name);
  Shape lengths = runtime().int_arrays.at(handle);
  at_most(lengths.size(), 4096, "the length of " + name);
  expect(!lengths.empty() && lengths[0] >= 0 && std::is_sorted(lengths.begin(), lengths.end()) &&
             lengths.back() == tokens,
         "under TND, " + name + " is cumulative and ends at T");
  std::adjacent_difference(lengths.begin(), lengths.end(), lengths.begin());
  return lengths;
}

void take_lengths(const AttentionCall& call, Operands& operands, AttentionWork& w) {
  const std::string name = "actualSeqLengthsKv";
  expect(w.is_packed || !call.q_lens, "the stand-in models actualSeqLengths only under TND");
  w.queries = w.is_packed ? lengths_from_ends(call.q_lens, "actualSeqLengths", w.q.shape[kToken])
                          : Shape(w.q.shape[kOuter], w.q.shape[kToken]);
  const size_t batch = w.queries.size();
  if (!call.table) {
    w.keys = w.is_packed ? lengths_from_ends(call.kv_lens, name, w.k.shape[kToken])
                         : lengths_of_each(call.kv_lens, name, batch, w.k.shape[kToken]);
    return expect(w.keys.size() == batch, "the two lists of lengths differ in B");
  }
  w.table = operands.input(call.table, "blockTable", {ACL_INT32}, 2, Strides::contiguous);
  expect(call.kv_lens && w.table.shape[0] == static_cast<int64_t>(batch),
         "paging needs actualSeqLengthsKv, and B rows in blockTable");
  w.keys = lengths_of_each(call.kv_lens, name, batch, w.table.shape[1] * call.block_size);
  int64_t blocks = 0;
  for (const int64_t keys : w.keys) blocks += (keys + call.block_size - 1) / call.block_size;
  at_most(blocks, w.k.shape[kOuter], "the sum of the sequences' blocks, which blocknum bounds,");
}

void check_latent(const AttentionCall& call, const AttentionWork& w) {
  const int64_t most_queries = *std::max_element(w.queries.begin(), w.queries.end());
  expect(w.q.shape[kSize] == 512 && w.k.shape[kHead] == 1 && call.table,
         "the stand-in models queryRope only with a D of 512, one paged key head");
  expect(call.block_size == 16 || call.block_size == 128, "with rope, blockSize is 16 or 128");
  expect(128 % call.heads == 0 && (!w.is_packed || call.heads >= 32),
         "with rope, numHeads is a power of two up to 128, and from 32 under TND");
  expect(!call.has_lse || !w.is_packed, "with rope, TND gives no softmaxLse");
  at_most(most_queries, 16, "with rope, Q_S");
  expect(call.sparse_mode == (most_queries > 1 ? 3 : 0),
         "with rope, sparseMode is 0 for one query and 3 for several");
}

void check_sizes(const AttentionCall& call, const AttentionWork& w) {
  const Shape& q = w.q.shape;
  const bool has_several = w.is_packed || q[kToken] > 1;
  at_most(q[kOuter], 65536, "the batch size B");
  at_most(call.heads, 256, "the head count N");
  if (call.query_rope) return check_latent(call, w);
  at_most(call.heads / w.k.shape[kHead], 64, "numHeads / numKeyValueHeads");
  at_most(q[kSize], w.is_packed ? 256 : 512, "the head size D");
  if (has_several) {
    at_most(std::max(q[kToken], w.k.shape[kToken]), 20971520, "the length S");
    expect(q[kSize] % 16 == 0, "with several queries, the head size D must be a multiple of 16");
  }
  if (!call.table) return;
  const int64_t step = has_several && !w.is_packed ? 128 : 16;
  expect(call.block_size % step == 0, "blockSize must be a multiple of " + to_string(step));
  at_most(call.block_size, w.is_packed ? 128 : 512, "blockSize");
}

void take_mask(const AttentionCall& call, Operands& operands, AttentionWork& w) {
  const int64_t mode = call.sparse_mode;
  const bool single = !w.is_packed && w.q.shape[kToken] == 1;  // sparseMode then has no effect
  if (single || mode == 0) {
    expect(!call.mask, "attenMask would have to be a full mask, which the stand-in does not model");
    return;
  }
  expect(mode >= (w.is_packed ? 3 : 2) && mode <= 4,
         "the stand-in has sparseMode 0, 2, 3 and 4, and TND lacks 2");
  expect(call.mask, "sparseMode 2, 3 and 4 need attenMask");
  const size_t axes = std::clamp<size_t>(runtime().tensors.at(call.mask).shape.size(), 2, 4);
  Shape due(axes, 1);
  due[axes - 1] = due[axes - 2] = kMaskSide;
  w.triangle = operands.input(call.mask, "attenMask", {ACL_BOOL, ACL_INT8, ACL_UINT8}, axes,
                              Strides::contiguous);
  expect(w.triangle.shape == due, "sparseMode 2, 3 and 4 need an attenMask of 2048 by 2048");
  expect(!w.is_packed ||
             std::equal(w.queries.begin(), w.queries.end(), w.keys.begin(), std::less_equal<>()),
         "under TND, a masked sequence has no more queries than keys");
  w.mask = mode == 2 ? Mask::causal_top_left : Mask::causal;
  if (mode != 4) return;

  // A query sees its own place, preTokens before it and nextTokens after it.
  expect(call.pre_tokens >= 0 && (call.next_tokens == 0 || call.next_tokens >= INT32_MAX),
         "the stand-in models only bands that end at the query, or never");
  w.window = call.pre_tokens + 1;
  if (call.next_tokens > 0) w.mask = Mask::none;
}

}  // namespace

Work check_attention(const AttentionCall& call, Operands& operands) {
  check_version(call.version);
  require(call.layout, kNullArgument, "inputLayout is null");
  const std::string layout = call.layout;
  expect(layout == "BNSD" || layout == "BSND" || (layout == "TND" && call.version > 2),
         "the stand-in has the layouts BNSD and BSND, and TND from V3 on");
  expect(call.inner_precise == 0 || (call.inner_precise == 2 && layout != "TND"),
         "the stand-in models only the high-precision modes of innerPrecise, 0 and 2");
  expect(!call.uses_more, "the stand-in models no quantisation, padding, pse or shared prefix");

  AttentionWork work{};
  work.is_packed = layout == "TND";
  work.scale = static_cast<float>(call.scale);
  take_tensors(call, operands, work);
  take_lengths(call, operands, work);
  check_sizes(call, work);
  take_mask(call, operands, work);
  return [work] { work.run(); };
}

}  // namespace kp::acl
