// Nothing is sorted: each pass over a row finds a few more bits of the least value that stays.
// Weights are whole numbers, so their sums are exact in any order.
//
// With many rows, a block takes one through all its passes. With few, a row is cut into parts, and
// each pass is a launch that leaves its sums in the scratch for the next.
#pragma once

#include "core/arena.h"
#include "ops/sampling/gpu/shortlist.h"
#include "ops/sampling/params.h"

namespace kp::gpu {

constexpr int kMostParts = 128, kLeastShortlistedWidth = 4096;

KP_INLINE bool shortlists(const SamplingParams& p) {
  return p.top_k && p.width >= kLeastShortlistedWidth;
}

struct Passes {
  static constexpr int kDigitBits = 8, kDigits = 1 << kDigitBits, kMostPlaces = 32 / kDigitBits;
  static constexpr int kThreads = kDigits;

  // In order. Top-k and top-p have one for each place of a key.
  static constexpr int kFindsTop = 0, kShortlists = 1, kTopK = 2, kTopP = kTopK + kMostPlaces;
  static constexpr int kWeighs = kTopP + kMostPlaces, kEnds = kWeighs + 1;

  static KP_INLINE int places(const SamplingParams& p) {
    return 8 * size_of(p.values.type) / kDigitBits;
  }

  // It leaves out those that no row needs. A temperature of 0 and a top-p of 0 mean a top-k of 1.
  static KP_INLINE int after(int it, const SamplingParams& p) {
    ++it;
    if (it == kShortlists && !shortlists(p)) it = kTopK;
    if (it == kTopK + places(p)) it = kTopP;
    if (it == kTopK && !p.top_k && !p.top_p && !p.temperatures) it = kTopP;
    if (it == kTopP + places(p) || (it == kTopP && !p.top_p)) it = kWeighs;
    return it == kWeighs && !p.ids ? kEnds : it;
  }
};

// What is known of a row after a pass.
struct Search {
  float top;
  uint32_t least;    // of the keys that stay
  uint32_t prefix;   // of the key that is being looked for
  uint32_t unused;   // so that a copy moves no undefined padding
  Mass above, goal;  // its betters measure less than the goal
};

struct RowScratch {
  Mass of_digit[Passes::kWeighs - Passes::kTopK][Passes::kDigits], of_part[kMostParts];
  float tops[kMostParts];
  Search before[Passes::kEnds + 1];  // each pass
  bool is_settled;                   // by its shortlist, so only the last pass has work
};

struct SamplingPlan : SamplingParams {
  int parts, part_width;
  RowScratch* scratch;
  char* peaks;
  int64_t peak_bytes;   // of a row
  int last_pass, pass;  // of the launch before, and of this one

  SamplingPlan(const SamplingParams& p, Arena& arena)
      : SamplingParams(p), last_pass(-1), pass(Passes::kFindsTop) {
    constexpr int64_t kBlocksToFill = 512, kAtOnce = 8 * Passes::kThreads;
    const int64_t wanted =
        least<int64_t>(divide_up(kBlocksToFill, most<int64_t>(rows, 1)), kMostParts);
    part_width = most(divide_up(width, wanted * kAtOnce), int64_t{1}) * kAtOnce;
    parts = most<int64_t>(divide_up(width, part_width), 1);
    scratch = arena.take<RowScratch>(parts > 1 ? rows : 0);
    peak_bytes = round_up(ceil_div(width, kSpan) * size_of(values.type), 128);
    peaks = arena.take<char>(shortlists(p) ? rows * peak_bytes : 0);
  }
};

}  // namespace kp::gpu
