// The chunked delta rule on matrix instructions, with no scratch. A warp keeps a
// strip of the state in its registers from the first token to the last. Its tiles are transposed: a
// row of them is a column of the state.
#ifdef KP_MATRIX
#include "gpu/alignment.h"
#include "ops/delta_rule/gpu/preparer.h"

namespace kp::gpu {

template <typename T>
class StateStrip {
  static constexpr int kSide = Tile::kSide, kEach = Tile::kEach, kTiles = kChunkKeys / kSide;

 public:
  KP_DEVICE StateStrip(const DeltaRuleParams& p, const ChunkWork& work, ChunkMemory& memory)
      : p_(p),
        work_(work),
        memory_(memory),
        left_(work.tokens.count),
        to_out_(p.out, work.tokens, Tile::lane() / 2, work.head, work.first_column + 8 * pack()) {}

  template <bool kSaves>
  KP_DEVICE void move_state(const DeltaStates& states) {
    const int keys = states.data && work_.slot >= 0 ? p_.key_size : 0;
    float* const own = states.at(work_.slot, work_.head, Tile::column(0)) + work_.first_column +
                       first_column() + Tile::row(0);
#pragma unroll
    for (int e = 0; e < kEach; ++e) {
      const bool has_column = first_column() + Tile::row(e) < work_.columns;
      char* at = reinterpret_cast<char*>(own + (Tile::row(e) - Tile::row(0))) +
                 (Tile::column(e) - Tile::column(0)) * states.row;
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile, at += kSide * states.row) {
        float &held = state_[tile].x[e], &kept = *reinterpret_cast<float*>(at);
        const bool exists = has_column && tile * kSide + Tile::column(e) < keys;
        if (!kSaves) held = exists ? kept : 0;
        if (kSaves && exists) kept = held;
      }
    }
  }

  KP_DEVICE void pass(const Chunk& chunk) {
    Tile::Sums missing[2] = {}, out[2] = {};
    const float decay = chunk.since_start[kChunk - 1];
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      const Tile::Operand state = Tile::rounded<T>(state_[tile]);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        Tile::multiply<T>(missing[half], state, Tile::load(chunk.k, half * kSide, tile * kSide));
        Tile::multiply<T>(out[half], state, Tile::load(chunk.q, half * kSide, tile * kSide));
      }
#pragma unroll
      for (float& x : state_[tile].x) x *= decay;
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Tile::Operand v = Tile::load<true>(chunk.v, half * kSide, first_column());
#pragma unroll
      for (int e = 0; e < kEach; ++e) {
        const float value = e % 2 ? T::high(v.pairs[e / 2]) : T::low(v.pairs[e / 2]);
        const float since_start = of_token(chunk.since_start, half, e);
        missing[half].x[e] = fmaf(missing[half].x[e], -since_start, value);
        out[half].x[e] *= since_start;
      }
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      Tile::Sums change{};
      Tile::multiply<T>(change, Tile::rounded<T>(missing[half]),
                        Tile::load(chunk.solves[half], 0, 0));
      const Tile::Operand now = Tile::rounded<T>(change);
      if (half == 0) Tile::multiply<T>(missing[1], now, Tile::load(chunk.couples, 0, 0));
#pragma unroll
      for (int later = half; later < 2; ++later) {
        Tile::multiply<T>(out[later], now, Tile::load(chunk.reads[later + half], 0, 0));
      }
      const Tile::Operand at_end =
          Tile::rounded<T>([&](int e) { return change.x[e] * of_token(chunk.until_end, half, e); });
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) {
        Tile::multiply<T>(state_[tile], at_end,
                          Tile::load<true>(chunk.k, half * kSide, tile * kSide));
      }
    }
    const float scale = work_.slot < 0 ? 1 : p_.scale;  // padding's zeros take no sign
#pragma unroll
    for (int i = 0; i < 2 * kEach; ++i) {
      const int half = i / kEach, e = i % kEach;
      element_of(memory_.out, half * kSide + Tile::column(e), first_column() + Tile::row(e)) =
          T::pair(out[half].x[e] * scale, 0);
      nan_if_spoilt_ = fmaf(out[half].x[e], 0, nan_if_spoilt_);
    }
  }

  KP_DEVICE void write_next() {
#pragma unroll
    for (int first = 0; first < kChunk; first += Tile::kLanes / 2) {
      const int token = first + Tile::lane() / 2;
      char* const to = to_out_.next();
      if (token >= left_ || 8 * pack() >= work_.columns) continue;
      const Pack<Half> held = memory_.out[token][pack()];
      held.store<true>(reinterpret_cast<Half*>(to));
    }
    left_ -= kChunk;
  }

  // A query whose products overflow spoils only its own token, so the last one is marked for it.
  KP_DEVICE void mark_if_spoilt() const {
    if (nan_if_spoilt_ == 0 || first_column() >= work_.columns) return;
    const AnyRow last = p_.out.at(work_.tokens.first + work_.tokens.count - 1, work_.head);
    constexpr uint16_t kNanOfEitherType = 0x7fff;
    reinterpret_cast<uint16_t*>(last.data)[work_.first_column + first_column()] = kNanOfEitherType;
  }

 private:
  static KP_DEVICE int pack() { return first_column() / 8 + Tile::lane() % 2; }  // that it writes
  static KP_DEVICE int first_column() { return (Tile::warp() - kPreparers) * kSide; }

  // A factor for each token of a half, as this lane's sums need them.
  static KP_DEVICE float of_token(const float* factors, int half, int e) {
    const float2 pair =
        reinterpret_cast<const float2&>(factors[half * kSide + Tile::column(e & ~1)]);
    return e % 2 ? pair.y : pair.x;
  }

  const DeltaRuleParams& p_;
  const ChunkWork& work_;
  ChunkMemory& memory_;
  int64_t left_;  // tokens
  TokenWalk<Tile::kLanes / 2> to_out_;
  Tile::Sums state_[kTiles];
  float nan_if_spoilt_ = 0;
};

template <typename T>
KP_DEVICE void follow(const DeltaRuleParams& p, const ChunkWork& work, ChunkMemory& memory) {
  Preparer<T> preparer(p, work, memory);
  StateStrip<T> strip(p, work, memory);
  const bool prepares = Tile::warp() < kPreparers;
  if (!prepares) strip.template move_state<false>(p.initial);
  const int64_t chunks = divide_up(work.tokens.count, kChunk);
#pragma unroll 1
  for (int64_t passing = -preparer.kLead; passing < chunks; ++passing) {
    Chunk &passed = memory.chunks[passing & 1], &next = memory.chunks[~passing & 1];
    const bool fetches = prepares && passing + preparer.kLead < chunks;
    if (fetches) preparer.fetch_next();
    if (prepares && passing + 1 >= 0 && passing + 1 < chunks) preparer.make_tables(next);
    if (fetches) preparer.finish_fetched();
    if (!prepares && passing >= 0) strip.pass(passed);
    __syncthreads();
    if (fetches) preparer.stage(passed);
    if (!prepares && passing >= 0) strip.write_next();
    __syncthreads();
  }
  if (!prepares) strip.template move_state<true>(p.final), strip.mark_if_spoilt();
}

template <typename T>
__global__ KP_BOUNDS((kPreparers + kMostStrips) * Tile::kLanes,
                     1) void follow_chunks(const DeltaRuleParams p) {
  extern __shared__ Pack<float> chunk_memory[];
  auto& memory = *reinterpret_cast<ChunkMemory*>(chunk_memory);
  const int width = (blockDim.x / Tile::kLanes - kPreparers) * Tile::kSide;
  const int64_t parts = divide_up(p.value_size, width);
  for (int64_t n = blockIdx.y; n < p.sequences.runs(); n += gridDim.y) {
    for (int64_t item = blockIdx.x; item < parts * p.v.heads.count; item += gridDim.x) {
      const int64_t first = item % parts * width;
      const ChunkWork work{p.sequences.slot(n), item / parts, first, p.sequences.run(n),
                           static_cast<int>(least<int64_t>(p.value_size - first, width))};
      follow<T>(p, work, memory);
    }
  }
}

bool delta_rule_in_chunks(const Launcher& launch, const DeltaRuleParams& p) {
  if (p.v.type == Float::fp32 || p.key_size > kChunkKeys) return false;
  if (p.v.type == Float::fp16 && !p.normalises) return false;  // q · k could leave its range
  if (!are_aligned(p.q.heads, p.k.heads, p.v.heads, p.out.heads, 2 * p.key_size,
                   2 * p.value_size)) {
    return false;
  }
  // Every block of a head makes the same tables, so blocks are narrow only to fill the chip.
  constexpr int kBlocksToFill = 132;
  const auto items = [&](int strips) {
    return divide_up(p.value_size, strips * Tile::kSide) * p.v.heads.count;
  };
  const int strips = items(2) * p.sequences.count <= kBlocksToFill ? 2 : kMostStrips;
  const dim3 grid(blocks_for(items(strips), 1), blocks_for(p.sequences.count, 1));
  launch(p.v.type == Float::fp16 ? follow_chunks<Half> : follow_chunks<BFloat>,
         {grid, dim3((kPreparers + strips) * Tile::kLanes), sizeof(ChunkMemory)}, p);
  return true;
}

}  // namespace kp::gpu
#endif
