#include "core/cache.h"

#include <algorithm>

#include "cpu/dispatch.h"
#include "cpu/indices.h"
#include "cpu/simd/output.h"
#include "cpu/threads.h"

namespace kp::cpu::KP_ISA {
namespace {

KP_INLINE void copy(char* to, const char* from, int64_t bytes, const Output& output) {
  int64_t done = 0;
  if (output.streams(to, bytes)) {
    for (; done + int64_t{sizeof(Words)} <= bytes; done += sizeof(Words)) {
      prefetch(from + done, 1024);
      stream_vector(to + done, load_vector<Words>(from + done));
    }
  }
  if (done < bytes) std::memcpy(to + done, from + done, bytes - done);
}

int64_t token_bytes(const CacheWrite& write) { return write.source.count * write.head_bytes; }

KP_INLINE void write_token(const CacheWrite& write, int64_t token, int64_t slot,
                           const Output& output) {
  if (token_bytes(write) == 0) return;
  const char* from = write.source.tokens.at<char>(token);
  char* to = write.cache.tokens.at<char>(slot);
  for (int64_t head = 0; head < write.source.count; ++head) {
    copy(to + head * write.cache.stride, from + head * write.source.stride, write.head_bytes,
         output);
  }
}

void check_block_lists(const BlockCopyParams& p) {
  constexpr const char* op = "block_copy";
  const auto check = [&](const char* name, const int32_t* blocks, int64_t i) {
    if (blocks[i] < 0 || blocks[i] >= p.blocks)
      index_error(op, name, i, blocks[i], 0, p.blocks - 1);
  };
  int32_t used = 0;
  for (int64_t s = 0; s < p.sources; used = p.cum_sum[s++]) {
    check("src_block_indices", p.src, s);
    if (p.cum_sum[s] < used || p.cum_sum[s] > p.destinations) {
      index_error(op, "cum_sum", s, p.cum_sum[s], used, p.destinations);
    }
  }
  for (int64_t d = 0; d < used; ++d) check("dst_block_indices", p.dst, d);
}

// One block of one layer's keys, and of its values.
struct BlockMove {
  const char* from[2];
  char* to[2];

  BlockMove(const BlockCopyParams& p, int64_t item, int64_t per_layer) {
    const int64_t layer = item / per_layer, d = item % per_layer;
    const int64_t source = p.src[std::upper_bound(p.cum_sum, p.cum_sum + p.sources, d) - p.cum_sum];
    for (int i = 0; i < 2; ++i) {
      char* cache = reinterpret_cast<char*>((i ? p.value_caches : p.key_caches)[layer]);
      from[i] = cache + source * p.block_stride, to[i] = cache + p.dst[d] * p.block_stride;
    }
  }
};

// Streams whole lines of both blocks in turn, and says how many bytes of each. Prefetching runs on
// into the next move, since a block is too short for memory to start anew.
int64_t stream_blocks(const BlockMove move, const BlockMove next, int64_t bytes) {
  constexpr int64_t kLine = 64, kMostAhead = 4096;
  const int64_t ahead = std::min(kMostAhead, bytes);
  int64_t done = 0;
  for (; done + kLine <= bytes; done += kLine) {
    const bool wraps = done + ahead >= bytes;
#pragma GCC unroll 2
    for (int i = 0; i < 2; ++i) {
      prefetch(wraps ? next.from[i] : move.from[i], done + ahead - (wraps ? bytes : 0));
      for (size_t at = 0; at < kLine; at += sizeof(Words)) {
        stream_vector(move.to[i] + done + at, load_vector<Words>(move.from[i] + done + at));
      }
    }
  }
  return done;
}

}  // namespace

void reshape_paged_cache(const ReshapePagedCacheParams& p, const Context&) {
  check_indices("reshape_paged_cache", "slot_ids", p.slots, p.tokens, p.capacity,
                Negatives::padding);
  const int64_t bytes = token_bytes(p.key) + token_bytes(p.value);
  parallel_ranges(p.tokens, 2 * bytes, [&](int64_t begin, int64_t end) {
    const Output output(p.tokens * bytes);
    for (int64_t token = begin; token < end; ++token) {
      const int64_t slot = p.slots[token];
      if (slot < 0) continue;
      write_token(p.key, token, slot, output);
      write_token(p.value, token, slot, output);
    }
  });
}

void block_copy(const BlockCopyParams& p, const Context&) {
  check_block_lists(p);
  const int64_t per_layer = p.cum_sum[p.sources - 1], copies = p.layers * per_layer;
  parallel_ranges(copies, 4 * p.block_bytes, [&](int64_t begin, int64_t end) {
    const int64_t bytes = p.block_bytes;
    const Output output(2 * copies * bytes);
    for (int64_t item = begin; item < end; ++item) {
      const BlockMove move(p, item, per_layer);
      if (move.from[0] == move.to[0]) continue;
      int64_t done = 0;
      if (output.streams(move.to[0], bytes) && output.streams(move.to[1], bytes)) {
        done = stream_blocks(move, {p, std::min(item + 1, end - 1), per_layer}, bytes);
      }
      for (int i = 0; i < 2; ++i) std::memcpy(move.to[i] + done, move.from[i] + done, bytes - done);
    }
  });
}

}  // namespace kp::cpu::KP_ISA

KP_CPU_DISPATCH(reshape_paged_cache)
KP_CPU_DISPATCH(block_copy)
