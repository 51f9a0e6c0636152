// Sets of lanes, for warps of any size up to 64.
#pragma once

#include <cstdint>

namespace kernelproof::sim {

using LaneMask = uint64_t;
constexpr int kMaxLanes = 64;

constexpr uint64_t low_bits(unsigned count) { return count >= 64 ? ~0ull : (1ull << count) - 1; }
constexpr LaneMask lane_bit(int lane) { return 1ull << lane; }
inline int first_lane(LaneMask lanes) { return __builtin_ctzll(lanes); }
// The builtin is a library call on baseline x86-64. This becomes one instruction where there is
// one.
inline int lane_count(LaneMask lanes) {
  lanes -= lanes >> 1 & 0x5555555555555555;
  lanes = (lanes & 0x3333333333333333) + (lanes >> 2 & 0x3333333333333333);
  return ((lanes + (lanes >> 4)) & 0x0F0F0F0F0F0F0F0F) * 0x0101010101010101 >> 56;
}

// `for (int lane : EachLane(mask))` visits the lanes in ascending order.
class EachLane {
 public:
  explicit EachLane(LaneMask lanes) : rest_(lanes) {}
  EachLane begin() const { return *this; }
  EachLane end() const { return EachLane(0); }
  int operator*() const { return first_lane(rest_); }
  void operator++() { rest_ &= rest_ - 1; }
  bool operator!=(const EachLane& other) const { return rest_ != other.rest_; }

 private:
  LaneMask rest_;
};

// The same, in either order.
struct LanesInTurn {
  LanesInTurn begin() const { return *this; }
  LanesInTurn end() const { return {}; }
  int operator*() const { return is_descending ? 63 - __builtin_clzll(rest) : first_lane(rest); }
  void operator++() { rest ^= lane_bit(**this); }
  bool operator!=(const LanesInTurn& other) const { return rest != other.rest; }

  LaneMask rest;
  bool is_descending;
};

}  // namespace kernelproof::sim
