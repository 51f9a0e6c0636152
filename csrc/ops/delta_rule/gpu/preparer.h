// The warps that run ahead of the state: they fetch a chunk, and make the tables that it needs.
#pragma once

#include "gpu/any_row.h"
#include "gpu/team.h"
#include "ops/delta_rule/gpu/chunk.h"

namespace kp::gpu {

template <typename T>
class Preparer {
  static constexpr int kRowLanes = kPreparers * Tile::kLanes / kChunk, kSide = Tile::kSide;
  static constexpr int kKeyPacks = kChunkKeys / 8 / kRowLanes;
  static constexpr int kValuePacks = kMostStrips * kSide / 8 / kRowLanes;
  static constexpr int kGateWarp = 0;  // it inverts nothing

 public:
  // While the state passes a chunk, the next gets its tables, and the one after is fetched.
  static constexpr int kLead = 2;

  KP_DEVICE Preparer(const DeltaRuleParams& p, const ChunkWork& w, ChunkMemory& memory)
      : p_(p),
        memory_(memory),
        columns_(w.columns),
        left_(w.slot < 0 ? 0 : w.tokens.count),
        to_q_(p.q, w.tokens, token(), w.head / p.group, 8 * pack(0)),
        to_k_(p.k, w.tokens, token(), w.head / p.group, 8 * pack(0)),
        to_v_(p.v, w.tokens, token(), w.head, w.first_column + 8 * pack(0)),
        to_g_(p.g.rows, w.tokens, Tile::lane(), w.head * size_of(p.g.type)),
        to_beta_(p.beta.rows, w.tokens, Tile::lane(), w.head * size_of(p.beta.type)) {}

  // Tokens that do not exist are zeros, which leave the state as it is.
  KP_DEVICE void fetch_next() {
    const int count = most<int64_t>(least<int64_t>(left_, kChunk), 0);
    const bool exists = token() < count;
    fetch_row(k_, to_k_.next(), exists ? p_.key_size : 0);
    fetch_row(q_, to_q_.next(), exists ? p_.key_size : 0);
    fetch_row(v_, to_v_.next(), exists ? columns_ : 0);
    left_ -= kChunk, g_ = beta_ = 0;
    if (Tile::warp() == kGateWarp && Tile::lane() < count) {
      g_ = fetch_element({p_.g.type, to_g_.next()});
      beta_ = fetch_element({p_.beta.type, to_beta_.next()});
    }
  }

  KP_DEVICE void make_tables(Chunk& chunk) const {
    const int half = Tile::warp() % 2;
    if (Tile::warp() >= 2) return invert(chunk, half);
    const Tile::Sums within = weigh(chunk, chunk.q, half * kSide, half * kSide);
    const Tile::Sums across = weigh(chunk, half ? chunk.q : chunk.k, kSide, 0);
    keep(chunk.reads[2 * half], within, 1);
    keep(half ? chunk.reads[1] : chunk.couples, across, half ? 1 : -1);
  }

  KP_DEVICE void finish_fetched() {
    if (p_.normalises) normalise(k_), normalise(q_);
    if (Tile::warp() != kGateWarp) return;
    // Any decay below this is 0 too. An infinite log would make NaN of the differences.
    constexpr float kLeastLog = -160;
    const float own = widen(p_.g.type, g_) * kLog2E;
    log_ = team_running_sum(own < kLeastLog ? kLeastLog : own);
    until_end_ = fast_exp2(shuffle(log_, kChunk - 1) - log_);
  }

  KP_DEVICE void stage(Chunk& to) const {
    if (const int t = Tile::lane(); Tile::warp() == kGateWarp && t < kChunk) {
      to.logs[t] = log_, to.betas[t] = widen(p_.beta.type, beta_);
      to.since_start[t] = fast_exp2(log_), to.until_end[t] = until_end_;
    }
    stage_row(to.q[token()], q_), stage_row(to.k[token()], k_), stage_row(to.v[token()], v_);
  }

 private:
  // Rows that are stored together lie four apart, and so share no bank.
  static KP_DEVICE int token() {
    const int n = threadIdx.x / kRowLanes;
    return (n & ~7) + n % 8 / 2 + n % 2 * 4;
  }
  static KP_DEVICE int pack(int i) { return i * kRowLanes + threadIdx.x % kRowLanes; }

  template <int kPacks>
  static KP_DEVICE void fetch_row(Pack<T> (&to)[kPacks], const char* first, int size) {
#pragma unroll
    for (int i = 0; i < kPacks; ++i) {
      const T* own = reinterpret_cast<const T*>(first) + 8 * i * kRowLanes;
      to[i] = 8 * pack(i) < size ? Pack<T>::template load<true>(own) : Pack<T>{};
    }
  }

  static KP_DEVICE void normalise(Pack<T> (&row)[kKeyPacks]) {
    float squares[4] = {};
#pragma unroll
    for (int i = 0; i < 8 * kKeyPacks; ++i) {
      squares[i % 4] = fmaf(row[i / 8][i % 8], row[i / 8][i % 8], squares[i % 4]);
    }
    const float scale = rsqrtf(
        team_reduce((squares[0] + squares[1]) + (squares[2] + squares[3]), Sum{}, kRowLanes) +
        kL2NormEps);
#pragma unroll
    for (Pack<T>& each : row) each = Pack<T>::rounded([&](int i) { return each[i] * scale; });
  }

  template <int kPacks>
  static KP_DEVICE void stage_row(Pack<Half>* to, const Pack<T> (&row)[kPacks]) {
#pragma unroll
    for (int i = 0; i < kPacks; ++i)
      row[i].template store<true>(reinterpret_cast<T*>(to + pack(i)));
  }

  // A tile of `rows` · Kᵀ ∘ D.
  template <int kPacks>
  static KP_DEVICE Tile::Sums weigh(const Chunk& chunk, const Pack<Half> (*rows)[kPacks],
                                    int first_row, int first_key) {
    Tile::Sums sums{};
#pragma unroll
    for (int at = 0; at < kChunkKeys; at += kSide) {
      Tile::multiply<T>(sums, Tile::load_left(rows, first_row, at),
                        Tile::load(chunk.k, first_key, at));
    }
#pragma unroll
    for (int e = 0; e < Tile::kEach; ++e) {
      const int i = first_row + Tile::row(e), j = first_key + Tile::column(e);
      const float weighed = sums.x[e] * fast_exp2(chunk.logs[i] - chunk.logs[j]);
      sums.x[e] = i >= j ? weighed : 0;
    }
    return sums;
  }

  static KP_DEVICE void keep(Table& to, const Tile::Sums& sums, float sign) {
#pragma unroll
    for (int e = 0; e < Tile::kEach; e += 2) {
      reinterpret_cast<uint32_t&>(element_of(to, Tile::row(e), Tile::column(e))) =
          T::pair(sign * sums.x[e], sign * sums.x[e + 1]);
    }
  }

  // A lane finds a column, by forward substitution.
  KP_DEVICE void invert(Chunk& chunk, int half) const {
    const Tile::Sums sums = weigh(chunk, chunk.k, half * kSide, half * kSide);
    const float* betas = chunk.betas + half * kSide;
    auto& system = memory_.systems[half];
#pragma unroll
    for (int e = 0; e < Tile::kEach; e += 2) {
      const float beta = -betas[Tile::row(e)];
      reinterpret_cast<float2&>(system[Tile::row(e)][Tile::column(e)]) = {beta * sums.x[e],
                                                                          beta * sums.x[e + 1]};
    }
    Tile::meet_warp();
    const int column = Tile::lane();
    if (column >= kSide) return;
    const float beta = betas[column];
    float x[kSide];
#pragma unroll
    for (int i = 0; i < kSide; ++i) {
      x[i] = i == column ? beta : 0;
#pragma unroll
      for (int j = 0; j < i; j += 4) {
        const Pack<float> four = Pack<float>::load<true>(system[i] + j);
#pragma unroll
        for (int m = j; m < j + 4 && m < i; ++m) x[i] = fmaf(four[m - j], x[m], x[i]);
      }
    }
#pragma unroll
    for (int i = 0; i < kSide; ++i) element_of(chunk.solves[half], i, column) = T::pair(x[i], 0);
  }

  const DeltaRuleParams& p_;
  ChunkMemory& memory_;
  const int columns_;
  int64_t left_;  // tokens
  TokenWalk<kChunk> to_q_, to_k_, to_v_, to_g_, to_beta_;
  Pack<T> q_[kKeyPacks], k_[kKeyPacks], v_[kValuePacks];
  uint32_t g_, beta_;
  float log_, until_end_;
};

}  // namespace kp::gpu
