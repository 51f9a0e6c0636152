#include "sim/machine/shape.h"

#include "sim/machine/host_cpu.h"

namespace kernelproof::sim {
namespace {

inline bool have_offsets(const uint64_t* addresses, const int64_t* offsets, uint32_t count) {
  using Four = uint64_t __attribute__((vector_size(32), aligned(8)));
  Four differing{};
  for (uint32_t half = 0; half < count; half += 32) {
    const auto *own = reinterpret_cast<const Four*>(addresses + half),
               *kept = reinterpret_cast<const Four*>(offsets + half);
#pragma GCC unroll 8
    for (int four = 0; four < 8; ++four) differing |= (own[four] - kept[four]) ^ addresses[0];
  }
  return !(differing[0] | differing[1] | differing[2] | differing[3]);
}

#if defined(__x86_64__)
__attribute__((target("avx2"), flatten)) bool have_offsets_by_avx2(const uint64_t* addresses,
                                                                   const int64_t* offsets,
                                                                   uint32_t count) {
  return have_offsets(addresses, offsets, count);
}
#endif

}  // namespace

bool Shape::fits(const Access& access) const {
  if (access.lanes != lanes || access.size != size) return false;
  if (lanes != low_bits(32) && lanes != low_bits(64)) {
    const uint64_t base = access.base();
    uint64_t differing = 0;
    for (int lane : EachLane(lanes)) differing |= (access.address[lane] - offsets[lane]) ^ base;
    return !differing;
  }
#if defined(__x86_64__)
  if (use_avx2()) return have_offsets_by_avx2(access.address, offsets, lane_total);
#endif
  return have_offsets(access.address, offsets, lane_total);
}

void Shape::take(const Access& access) {
  lanes = access.lanes, size = access.size, lane_total = lane_count(lanes);
  pattern = pattern_of(access);
  bank_conflicts = sectors = {};
  log = offset_bits = run_count = lowest = 0;
  const uint64_t base = access.base();
  int64_t highest = 0;
  for (int lane : EachLane(lanes)) {
    const int64_t offset = offsets[lane] = access.address[lane] - base;
    lowest = std::min(lowest, offset), highest = std::max(highest, offset), offset_bits |= offset;
  }
  span = std::min<uint64_t>(highest - lowest, INT64_MAX) + size;
  for (LaneMask rest = lanes; rest;) {
    const int lane = first_lane(rest);
    const uint32_t followers = pattern.followers(lane);
    const uint32_t count = 1 + followers + pattern.repeaters(lane);
    run_list[run_count++] = {offsets[lane], uint8_t(lane), uint8_t(count), followers > 0};
    rest &= ~low_bits(lane + count);
  }
}

}  // namespace kernelproof::sim
