// Attention by aclnnFusedInferAttentionScore. The limits are those of Atlas A2 and A3.
#include <algorithm>
#include <numeric>
#include <tuple>

#include "core/arena.h"
#include "npu/call.h"
#include "npu/library.h"
#include "ops/attention/params.h"

namespace kp {
namespace npu {
namespace {

constexpr int64_t kAllTokens = INT32_MAX, kMaskSide = 2048;
constexpr int64_t kLatentSize = 512, kRopeSize = 64;
enum SparseMode : int64_t { kUnmasked = 0, kTopLeft = 2, kBottomRight = 3, kBand = 4 };

// The sequences that have queries, with the plainest mask that hides the same keys.
struct Batch {
  Integers numbers, queries, keys;
  int64_t first_token = 0, tokens = 0;
  Mask mask;
  int64_t window;

  int64_t size() const { return numbers.size(); }
  int64_t most_queries() const { return *std::max_element(queries.begin(), queries.end()); }
  int64_t most_keys() const { return *std::max_element(keys.begin(), keys.end()); }
  bool is_decode() const { return tokens == size(); }
  bool has_enough_keys() const {
    return std::equal(queries.begin(), queries.end(), keys.begin(), std::less_equal<>());
  }
  bool has_blind_query() const {
    return std::count(keys.begin(), keys.end(), 0) || (mask == Mask::causal && !has_enough_keys());
  }
};

struct FusedAttention {
  Tensor query, key, value, query_rope, key_rope, mask, table, sink, out, lse;
  Integers query_lengths, key_lengths;
  bool is_packed, is_latent;
  SparseMode mode;
};

Integers read_table(Call& call, const IndexTable& table, int64_t rows, int64_t columns) {
  const aclDataType type = table.is_64_bit ? ACL_INT64 : ACL_INT32;
  return call.read(strided(table.data, type, {rows, columns}, {table.row_stride, bytes_of(type)}));
}

Integers cumulative(Integers lengths) {
  std::partial_sum(lengths.begin(), lengths.end(), lengths.begin());
  return lengths;
}

Batch read_batch(Call& call, const AttentionParams& p) {
  const Integers keys =
      p.kv_lens.data ? read_table(call, p.kv_lens, 1, p.batch) : Integers(p.batch, p.max_keys);
  const Integers starts = read_table(call, p.q_starts, p.q_starts.data ? 1 : 0, p.batch + 1);
  for (size_t b = 0; b < starts.size(); ++b) {
    call.check_index("q_starts", b, starts[b], b ? starts[b - 1] : 0, p.q_tokens);
  }
  Batch batch{{}, {}, {}, starts.empty() ? 0 : starts[0], 0, p.mask, p.window};
  for (int64_t b = 0; b < p.batch; ++b) {
    call.check_index("kv_lens", b, keys[b], 0, p.max_keys);
    const int64_t queries = !p.is_paged()    ? p.q_tokens
                            : starts.empty() ? 1
                                             : starts[b + 1] - starts[b];
    if (queries == 0) continue;
    batch.numbers.push_back(b), batch.queries.push_back(queries), batch.keys.push_back(keys[b]);
    batch.tokens += queries;
  }
  return batch;
}

void simplify_mask(Call& call, const AttentionParams& p, Batch& batch) {
  if (p.prefix >= batch.most_keys()) batch.mask = Mask::none, batch.window = 0;
  if (batch.window >= std::max(batch.most_keys(), batch.most_queries())) batch.window = 0;
  if (batch.mask == Mask::causal && batch.is_decode()) batch.mask = Mask::none;
  call.require(p.prefix == 0 || (batch.mask == Mask::none && batch.window == 0),
               "CANN's attention has no prefix that every query sees");
  if (batch.mask == Mask::causal_top_left && batch.has_enough_keys()) {
    batch.keys = batch.queries;
    batch.mask = batch.is_decode() ? Mask::none : Mask::causal;
    batch.window *= batch.window < batch.most_queries();
  }
}

void check_limits(Call& call, const AttentionParams& p, const Batch& batch,
                  const FusedAttention& a) {
  const int64_t size = p.head_size;
  call.require(p.q_heads <= 256 && batch.size() <= (a.is_packed ? 4096 : 65536),
               "CANN's attention takes 256 heads, and 65,536 sequences or 4,096 packed ones");
  call.require(!p.lse.data || !(p.sink.data || a.is_latent || batch.has_blind_query()),
               "CANN's attention gives no lse with a sink or latents, or if a query sees nothing");
  call.require(a.mode == kUnmasked || !(a.is_packed || batch.window) || batch.has_enough_keys(),
               "CANN's attention, packed or with a window, takes no more queries than keys");
  call.require(!p.sink.data || (p.sink.outer == 0 && p.dtype == Float::bf16 &&
                                (p.value_size == 64 || p.value_size == 128)),
               "CANN's attention takes one sink for each head, in bf16, with values of 64 or 128");
  if (a.is_latent) {
    const bool fits_heads = p.q_heads >= (a.is_packed ? 32 : 1) && 128 % p.q_heads == 0;
    call.require(fits_heads && (p.block_size == 16 || p.block_size == 128),
                 "CANN's latent attention takes blocks of 16 or 128, and a power of two of heads "
                 "up to 128, from 32 for several queries");
    call.require(batch.most_queries() <= 16 && a.mode == (a.is_packed ? kBottomRight : kUnmasked),
                 "CANN's latent attention is causal, for up to 16 queries and with no window");
    return;
  }
  call.require(p.group() <= 64, "CANN's attention takes at most 64 heads to a group");
  call.require(size == p.value_size || (size == 192 && p.value_size == 128 && !p.is_paged()),
               "CANN's attention takes keys and values of one size, 192 and 128 unpaged, or 576 "
               "and 512 paged in one head");
  call.require(size <= (a.is_packed ? 256 : 512),
               "CANN's attention takes head sizes up to 512, or 256 when packed");
  call.require(size % 16 == 0 || (batch.is_decode() && !a.is_packed),
               "CANN's attention takes head sizes in steps of 16, but for plain decoding");
  call.require(!p.is_paged() || (p.block_size % 16 == 0 && p.kv_heads * size <= 65535 &&
                                 p.block_size <= (a.is_packed ? 128 : 512)),
               "CANN's attention takes blocks of a multiple of 16 slots, up to 512 or 128 when "
               "packed, with 65,535 elements to a slot");
}

Tensor heads_of(const HeadArray& array, aclDataType type, const Integers& shape) {
  return strided(array.data, type, shape, {array.outer, array.token, array.head, bytes_of(type)});
}

// The queries' side, as [sequences, queries, heads, size], or packed as [tokens, heads, size].
void connect_queries(Call& call, const AttentionParams& p, const Batch& batch, FusedAttention& a) {
  const int64_t each = batch.tokens / batch.size();
  const auto view = [&](const HeadArray& array, aclDataType type, int64_t width) {
    if (!p.is_paged()) return heads_of(array, type, {p.batch, p.q_tokens, p.q_heads, width});
    return heads_of(array, type, {1, p.q_tokens, p.q_heads, width})
        .slice(1, batch.first_token, batch.tokens);
  };
  const auto shape = [&](int64_t width) {
    return a.is_packed ? Integers{batch.tokens, p.q_heads, width}
                       : Integers{batch.size(), each, p.q_heads, width};
  };
  const Tensor q = view(p.q, type_of(p.dtype), p.head_size);
  const int64_t own = a.is_latent ? kLatentSize : p.head_size;
  a.query = call.input(q.slice(3, 0, own), shape(own));
  if (a.is_latent) a.query_rope = call.input(q.slice(3, own, kRopeSize), shape(kRopeSize));
  a.out = call.output(view(p.out, q.type, p.value_size), shape(p.value_size));
  if (a.is_packed) a.query_lengths = cumulative(batch.queries);
  if (!p.lse.data) return;
  const Tensor lse = view(p.lse, ACL_FLOAT, 1);
  a.lse = a.is_packed ? call.output(lse, shape(1))
                      : call.output(p.is_paged() ? lse : lse.transposed(1, 2),
                                    {batch.size(), p.q_heads, each, 1});
}

void connect_keys(Call& call, const AttentionParams& p, const Batch& batch, FusedAttention& a) {
  Integers rows;  // packed, the sequences' keys lie end to end
  const bool has_gaps = *std::min_element(batch.keys.begin(), batch.keys.end()) < p.max_keys;
  for (int64_t b = 0; a.is_packed && has_gaps && b < p.batch; ++b) {
    for (int64_t key = 0; key < batch.keys[b]; ++key) rows.push_back(b * p.max_keys + key);
  }
  const auto connect = [&](const HeadArray& array, int64_t width, int64_t column_stride) {
    const Integers shape{p.batch, p.max_keys, p.kv_heads, width};
    const Tensor all = call.input(strided(array.data, type_of(p.dtype), shape,
                                          {array.outer, array.token, array.head, column_stride}),
                                  shape);
    if (!a.is_packed) return all;
    const Tensor packed = all.reshaped({p.batch * p.max_keys, p.kv_heads, width});
    return rows.empty() ? packed : call.gathered(packed, rows);
  };
  a.key = connect(p.k, p.head_size, size_of(p.dtype));
  a.value = connect(p.v, p.value_size, p.v_column_stride);
  a.key_lengths = a.is_packed ? cumulative(batch.keys) : batch.keys;
}

// Each sequence's blocks, from the first that a query sees. Earlier ones may have been evicted.
std::vector<Integers> read_blocks(Call& call, const AttentionParams& p, const Batch& batch,
                                  Integers& key_lengths) {
  const int64_t width = p.max_keys / p.block_size;
  const Integers table = read_table(call, p.block_table, p.batch, width);
  std::vector<Integers> blocks(batch.size());
  for (int64_t b = 0; b < batch.size(); ++b) {
    const int64_t unseen = batch.window ? batch.keys[b] - batch.queries[b] + 1 - batch.window : 0;
    const int64_t first = std::max<int64_t>(unseen, 0) / p.block_size;
    for (int64_t column = first; column < ceil_div(batch.keys[b], p.block_size); ++column) {
      const int64_t place = batch.numbers[b] * width + column;
      call.check_index("block_table", place, table[place], 0, p.blocks - 1);
      blocks[b].push_back(table[place]);
    }
    key_lengths.push_back(batch.keys[b] - first * p.block_size);
  }
  return blocks;
}

// The operator wants dense caches, with as many blocks as the sequences have in all. Otherwise it
// gets a copy of the blocks that are in use.
void connect_pages(Call& call, const AttentionParams& p, const Batch& batch, FusedAttention& a) {
  const std::vector<Integers> blocks = read_blocks(call, p, batch, a.key_lengths);
  Integers used;
  int64_t width = 0;
  for (const Integers& own : blocks) {
    used.insert(used.end(), own.begin(), own.end());
    width = std::max<int64_t>(width, own.size());
  }
  const aclDataType type = type_of(p.dtype);
  const Tensor k = heads_of(p.k, type, {p.blocks, p.block_size, p.kv_heads, p.head_size});
  const Tensor v = heads_of(p.v, type, {p.blocks, p.block_size, p.kv_heads, p.value_size});
  const bool is_direct =
      !a.is_latent && k.is_dense() && v.is_dense() && p.blocks >= static_cast<int64_t>(used.size());
  const auto pages = [&](const Tensor& cache) {
    const Tensor dense = is_direct ? cache : call.gathered(cache, used);
    return dense.reshaped({dense.shape[0], p.block_size, p.kv_heads * cache.shape[3]});
  };
  a.key = pages(a.is_latent ? k.slice(3, 0, kLatentSize) : k);
  if (a.is_latent) a.key_rope = pages(k.slice(3, kLatentSize, kRopeSize));
  a.value = a.is_latent && v.data == k.data && v.strides == k.strides ? a.key : pages(v);

  Integers table(batch.size() * width, 0);
  for (int64_t b = 0, next = 0; b < batch.size(); ++b) {
    for (size_t column = 0; column < blocks[b].size(); ++column, ++next) {
      table[b * width + column] = is_direct ? blocks[b][column] : next;
    }
  }
  a.table = call.upload(table, ACL_INT32).reshaped({batch.size(), width});
}

// Every mask is given as one triangle, in which 1 hides.
Tensor triangle(Call& call) {
  const Tensor mask = call.temporary(ACL_INT8, {kMaskSide, kMaskSide});
  call.plan(kInplaceOne, mask);
  call.plan(kInplaceTriu, mask, 1);
  return mask;
}

// By the oldest version that can do it.
void plan_attention(Call& call, const AttentionParams& p, const Batch& batch,
                    const FusedAttention& a) {
  constexpr int64_t kHighPrecision = 0, kOff = 0;
  const Tensor none;
  const auto arrays = std::tuple(a.query, List{a.key}, List{a.value}, none, a.mask, a.query_lengths,
                                 a.key_lengths, none, none, none, none, none, none, none, a.table,
                                 none, none, none, none, none, none, none, none, Integers{});
  const auto rope = std::tuple(a.query_rope, a.key_rope, none);
  const auto sink = std::tuple(none, a.sink);
  const int64_t before = batch.window ? batch.window - 1 : kAllTokens;
  const int64_t after = batch.mask == Mask::none && !batch.is_decode() ? kAllTokens : 0;
  const auto numbers =
      std::tuple(p.q_heads, p.scale, before, a.mode == kUnmasked ? kAllTokens : after,
                 a.is_packed ? "TND" : "BSND", p.kv_heads, a.mode, kHighPrecision, p.block_size,
                 kOff, a.lse.data != nullptr, kOff, kOff);
  const auto plan = [&](const auto& op, const auto&... parts) {
    std::apply([&](const auto&... arguments) { call.plan(op, arguments..., a.out, a.lse); },
               std::tuple_cat(parts...));
  };
  if (is_ascend_950()) {
    plan(kFusedInferAttentionScoreV5, arrays, rope, sink, std::tuple(Integers{}, Integers{}),
         numbers, std::tuple(kOff, kOff));
  } else if (a.sink.data) {
    plan(kFusedInferAttentionScoreV4, arrays, rope, sink, numbers, std::tuple(kOff));
  } else if (a.is_packed || a.is_latent) {
    plan(kFusedInferAttentionScoreV3, arrays, rope, numbers);
  } else {
    plan(kFusedInferAttentionScoreV2, arrays, numbers);
  }
}

}  // namespace
}  // namespace npu

void attention(const AttentionParams& p, const Context& context) {
  using namespace npu;
  Call call(context);
  call.require(p.dtype != Float::fp32, "CANN's attention takes fp16 or bf16");
  call.require(!p.has_fp8_cache, "Atlas A2 and A3 have no FP8");
  call.require(p.softcap == 0, "CANN's attention has no softcap");
  Batch batch = read_batch(call, p);
  if (batch.tokens == 0) return;
  simplify_mask(call, p, batch);

  FusedAttention a{};
  a.is_latent = p.is_paged() && p.kv_heads == 1 && p.head_size == kLatentSize + kRopeSize &&
                p.value_size == kLatentSize;
  a.mode = batch.window                 ? kBand
           : batch.mask == Mask::none   ? kUnmasked
           : batch.mask == Mask::causal ? kBottomRight
                                        : kTopLeft;
  // Unless it is packed, a single query's mask is ignored.
  a.is_packed = p.sink.data || (!a.is_latent && p.head_size != p.value_size) ||
                (batch.is_decode() ? a.mode != kUnmasked : p.is_paged());
  check_limits(call, p, batch, a);

  connect_queries(call, p, batch, a);
  if (batch.most_keys() == 0) {
    call.plan(kInplaceZero, a.out);
    return call.run();
  }
  (p.is_paged() ? connect_pages : connect_keys)(call, p, batch, a);
  if (a.mode != kUnmasked) a.mask = triangle(call);
  if (p.sink.data) {
    const Tensor sink = strided(p.sink.data, ACL_FLOAT, {p.q_heads}, {p.sink.head});
    a.sink = call.input(sink, sink.shape, ACL_BF16);
  }
  plan_attention(call, p, batch, a);
  call.run();
}

}  // namespace kp
