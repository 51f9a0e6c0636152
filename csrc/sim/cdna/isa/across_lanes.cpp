// Instructions that move values between lanes, or between a lane and a scalar register.
#include <algorithm>

#include "sim/cdna/isa/isa.h"
#include "sim/cdna/run/wave.h"

namespace kernelproof::sim::cdna {
namespace {

using LaneValues = std::array<uint32_t, kLanes>;

void run_read_lane(Wave& wave, const Instruction& in) {
  const LaneMask lanes = wave.exec();
  const int first = lanes ? first_lane(lanes) : 0;
  const int lane = in.source_count == 2 ? wave.scalar(in.src[1]) % kLanes : first;
  const Operand& from = in.src[0];
  wave.set_scalar(in.dst, from.is_vector() ? wave.words(from.reg)[lane] : wave.scalar(from));
}

void run_write_lane(Wave& wave, const Instruction& in) {
  wave.words(in.dst.reg)[wave.scalar(in.src[1]) % kLanes] = wave.scalar(in.src[0]);
}

// In each pair of groups of `distance` lanes, the source's first trades places with the
// destination's second. With no distance, the two registers do.
template <int distance>
void run_swap(Wave& wave, const Instruction& in) {
  uint32_t *dst = wave.words(in.dst.reg), *source = wave.words(in.src[0].reg);
  const LaneMask lanes = wave.exec();
  for (int lane = 0; lane < kLanes; ++lane) {
    if (lane & distance) continue;
    const uint32_t from_source = source[lane], from_dst = dst[lane + distance];
    if (lanes >> lane & 1) source[lane] = from_dst;
    if (lanes >> (lane + distance) & 1) dst[lane + distance] = from_source;
  }
}

void write_active(Wave& wave, const Instruction& in, const LaneValues& values) {
  uint32_t* const to = wave.words(in.dst.reg);
  if (wave.exec() == kAllLanes) return void(std::copy(values.begin(), values.end(), to));
  for (int lane : EachLane(wave.exec())) to[lane] = values[lane];
}

// An inactive lane gives 0.
template <class SourceOf>
void pull(Wave& wave, const Instruction& in, Reg data, SourceOf source_of) {
  const uint32_t* const from = wave.words(data);
  const LaneMask lanes = wave.exec();
  LaneValues values;
  for (int lane = 0; lane < kLanes; ++lane) {
    const uint32_t source = source_of(lane);
    values[lane] = from[source] & -uint32_t(lanes >> source & 1);
  }
  write_active(wave, in, values);
}

uint32_t addressed_lane(const Wave& wave, const Instruction& in, int lane) {
  return (wave.words(in.src[kLaneAddress].reg)[lane] + in.offset) / 4 % kLanes;
}

}  // namespace

void run_gather(Wave& wave, const Instruction& in) {
  pull(wave, in, in.src[kData].reg, [&](int lane) { return addressed_lane(wave, in, lane); });
}

void run_scatter(Wave& wave, const Instruction& in) {
  LaneValues values{};
  for (int lane : EachLane(wave.exec())) {
    values[addressed_lane(wave, in, lane)] = wave.words(in.src[kData].reg)[lane];
  }
  write_active(wave, in, values);
}

// The offset is a permutation of each four lanes, or three masks for each thirty-two.
void run_swizzle(Wave& wave, const Instruction& in) {
  const uint32_t how = in.offset;
  pull(wave, in, in.src[kLaneAddress].reg, [how](uint32_t lane) {
    if (how & 0x8000) return (lane & ~3) | field(how, 2 * (lane & 3), 2);
    return ((lane & (32 | field(how, 0, 5))) | field(how, 5, 5)) ^ field(how, 10, 5);
  });
}

void add_lane_ops(Ops& ops) {
  constexpr Type kWord = Type::B32;
  ops.add("v_readfirstlane_b32", {run_read_lane, nullptr, kWord, {kWord}}, kScalarResult);
  ops.add("v_readlane_b32", {run_read_lane, nullptr, kWord, {kWord, kWord}}, kScalarResult);
  ops.add("v_writelane_b32", {run_write_lane, nullptr, kWord, {kWord, kWord}});
  ops.add("v_swap_b32", {run_swap<0>, nullptr, kWord, {kWord}}, kSwaps);
  ops.add("v_permlane16_swap_b32", {run_swap<16>, nullptr, kWord, {kWord}}, kSwaps);
  ops.add("v_permlane32_swap_b32", {run_swap<32>, nullptr, kWord, {kWord}}, kSwaps);
}

}  // namespace kernelproof::sim::cdna
