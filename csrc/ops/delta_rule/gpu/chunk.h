// What a block knows of 32 tokens. With γ the running sum of g, and D_ij = exp(γ_i - γ_j) for i ≥
// j:
//
//   U = (I + diag(beta) · (K Kᵀ ∘ D below the diagonal))⁻¹ · diag(beta) · (V - diag(exp γ) · K S)
//   out = scale · (diag(exp γ) · Q S + (Q Kᵀ ∘ D) · U)
//   S ← exp(γ_last) · S + Kᵀ · diag(exp(γ_last - γ)) · U
//
// The system is solved by halves, so only its two tiles on the diagonal are inverted.
#pragma once

#include "gpu/sweep.h"
#include "ops/delta_rule/gpu/tile.h"
#include "ops/delta_rule/params.h"

namespace kp::gpu {

constexpr int kChunk = 2 * Tile::kSide, kChunkKeys = 128;
constexpr int kPreparers = 4, kMostStrips = 4;  // warps. A strip is 16 columns of the state

// With an odd number of packs from row to row, a tile's rows share no bank.
template <int kRows, int kColumns>
using SharedRows = Pack<Half>[kRows][kColumns / 8 + 1];
using Table = SharedRows<Tile::kSide, Tile::kSide>;
using ChunkValues = SharedRows<kChunk, kMostStrips * Tile::kSide>;

struct Chunk {
  SharedRows<kChunk, kChunkKeys> q, k;
  ChunkValues v;
  float logs[kChunk], betas[kChunk];             // γ, to the base 2
  float since_start[kChunk], until_end[kChunk];  // the decays

  Table solves[2];  // each half's inverse, times beta
  Table couples;    // -K Kᵀ ∘ D, of the second half on the first
  Table reads[3];   // Q Kᵀ ∘ D, of half i on half j at i + j
};

struct ChunkMemory {
  Chunk chunks[2];
  ChunkValues out;
  float systems[2][Tile::kSide][Tile::kSide + 4];
};

// A block's part of a call: some columns of one head, along one sequence.
struct ChunkWork {
  int64_t slot, head, first_column;
  TokenRun tokens;
  int columns;
};

// A thread's row in every kStep tokens of a run. It steps, as finding a row takes divisions.
template <int kStep>
class TokenWalk {
 public:
  KP_DEVICE TokenWalk(const Rows& rows, TokenRun run, int token, int64_t offset) {
    char* const first = rows.at<char>(run.first);
    const int64_t stride = run.count > 1 ? rows.at<char>(run.first + 1) - first : 0;
    at_ = first + token * stride + offset, step_ = kStep * stride;
  }
  KP_DEVICE TokenWalk(const AnyHeads& of, TokenRun run, int token, int64_t head, int64_t column)
      : TokenWalk(of.heads.tokens, run, token, head * of.heads.stride + 2 * column) {}

  KP_DEVICE char* next() { return (at_ += step_) - step_; }

 private:
  char* at_;
  int64_t step_;
};

template <int kPacks>
KP_DEVICE uint16_t& element_of(Pack<Half> (*rows)[kPacks], int row, int column) {
  return reinterpret_cast<uint16_t*>(rows[row])[column];
}

// For 16-bit tokens in aligned rows of whole packs. It returns false, with nothing written, for a
// call that does not suit it. Columns whose last result is not finite must be redone.
bool delta_rule_in_chunks(const Launcher&, const DeltaRuleParams&);

}  // namespace kp::gpu
