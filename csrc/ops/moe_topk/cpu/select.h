// Finds the best few of a token's experts.
#pragma once

#include <algorithm>

#include "cpu/simd/block.h"

namespace kp::cpu::KP_ISA {

// Ranks are integers that order as the scores do. These two lie below every number's.
constexpr int32_t kTaken = INT32_MIN, kNanRank = INT32_MIN + 1;

KP_INLINE Ints rank_of(Floats score) {
  const Ints bits = bit_cast<Ints>(score), magnitude = bits & INT32_MAX;  // so -0 equals +0
  return score == score ? (bits < 0 ? -magnitude : magnitude) : Ints{} + kNanRank;
}

// Finds the highest rank, the first of equals, and marks it taken.
KP_INLINE int32_t take_best(int32_t* ranks, int padded) {
  Ints best = Ints{} + kTaken, where{};
  Ints ids = lane_numbers();
  for (int i = 0; i < padded; i += kLanes, ids += kLanes) {
    const auto rank = load_vector<Ints>(ranks + i);
    where = rank > best ? ids : where;
    best = higher(rank, best);
  }
  const int32_t id = reduce(best == reduce(best, higher) ? where : Ints{} + INT32_MAX, lower)[0];
  ranks[id] = kTaken;
  return id;
}

// A rank that at least `topk` of them reach, and seldom many more: the experts are dealt into
// 2 · kLanes hands, and this is the topk-th best of the hands' best. `padded` is whole blocks.
KP_INLINE int32_t cutoff(const int32_t* ranks, int padded, int topk) {
  Ints best[2] = {Ints{} + kTaken, Ints{} + kTaken};
  for (int i = 0; i < padded; i += kBlock) {
    for (int half : {0, 1})
      best[half] = higher(best[half], load_vector<Ints>(ranks + i + half * kLanes));
  }
  int32_t hands[kBlock];
  std::memcpy(hands, best, sizeof hands);
  Ints beaten_by[2] = {};
  for (const int32_t hand : hands) {
    for (int half : {0, 1}) beaten_by[half] -= hand > best[half];
  }
  for (int half : {0, 1}) best[half] = beaten_by[half] < topk ? best[half] : Ints{} + INT32_MAX;
  return reduce(lower(best[0], best[1]), lower)[0];
}

// Writes the ids of the best `topk` in order, unless too many reach the cutoff for this way to pay.
KP_INLINE bool sort_shortlist(const int32_t* ranks, int padded, int topk, int32_t* ids) {
  constexpr int kLongest = 32;
  if (topk > kBlock) return false;
  const int32_t least = std::max(cutoff(ranks, padded, topk), kNanRank);
  int32_t listed_ids[kLongest], listed_ranks[kLongest + kLanes];
  int count = 0;
  for (int start = 0; start < padded; start += 64) {
    uint64_t reached = 0;
    for (int i = start; i < std::min(start + 64, padded); i += kLanes) {
      reached |= uint64_t{lanes_set(load_vector<Ints>(ranks + i) > least - 1)} << (i - start);
    }
    for (; reached; reached &= reached - 1, ++count) {
      if (count == kLongest) return false;
      listed_ids[count] = start + __builtin_ctzll(reached);
      listed_ranks[count] = ranks[listed_ids[count]];
    }
  }

  // An entry's place is the number that go before it: the higher ones, and the earlier equals.
  store_vector(listed_ranks + count, Ints{} + kNanRank);
  int32_t places[kLongest], sorted[kLongest];
  for (int i = 0; i < count; i += kLanes) {
    const Ints own = load_vector<Ints>(listed_ranks + i), position = lane_numbers() + i;
    Ints place{};
    for (int other = 0; other < count; ++other)
      place -= listed_ranks[other] > own + (position > other);
    store_vector(places + i, place);
  }
  for (int i = 0; i < count; ++i) sorted[places[i]] = listed_ids[i];
  for (int k = 0; k < topk; ++k) ids[k] = sorted[k];
  return true;
}

// Writes the ids of the highest ranks, highest first, and of equals the lowest id first.
KP_INLINE void select_best(int32_t* ranks, int padded, int topk, int32_t* ids) {
  if (sort_shortlist(ranks, padded, topk, ids)) return;
  for (int k = 0; k < topk; ++k) ids[k] = take_best(ranks, padded);
}

}  // namespace kp::cpu::KP_ISA
