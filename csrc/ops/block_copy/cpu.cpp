#include "ops/block_copy/params.h"

#include <algorithm>

#include "cpu/dispatch.h"
#include "cpu/indices.h"
#include "cpu/simd/output.h"
#include "cpu/threads.h"

namespace kp::cpu::KP_ISA {
namespace {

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

KP_CPU_DISPATCH(block_copy)
