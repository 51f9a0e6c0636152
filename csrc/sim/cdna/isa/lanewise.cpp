// What all vector arithmetic shares: modifiers on the way in and out, DPP, and the EXEC mask.
#include "sim/cdna/isa/lanewise.h"

#include <algorithm>

namespace kernelproof::sim::cdna {
namespace {

struct alignas(64) Rows {
  uint32_t words[2 * kLanes];
};

// A table, since a shift by the lane would keep loops from being vectorised.
alignas(64) constexpr std::array<uint32_t, 32> kLaneBits = [] {
  std::array<uint32_t, 32> bits{};
  for (int lane = 0; lane < 32; ++lane) bits[lane] = 1u << lane;
  return bits;
}();

template <class Change>
inline void change_row(uint32_t* to, const uint32_t* from, Change change) {
#pragma GCC ivdep
#pragma GCC unroll 8
  for (int lane = 0; lane < kLanes; ++lane) to[lane] = change(from[lane]);
}

inline void expand(LaneMask lanes, uint32_t* row) {
  for (int half = 0; half < 2; ++half) {
    const uint32_t bits = lanes >> 32 * half;
    for (int lane = 0; lane < 32; ++lane) row[32 * half + lane] = -((bits & kLaneBits[lane]) != 0);
  }
}

inline LaneMask compress(const uint32_t* row) {
  uint32_t low = 0, high = 0;
  for (int lane = 0; lane < 32; ++lane) {
    low |= row[lane] & kLaneBits[lane];
    high |= row[32 + lane] & kLaneBits[lane];
  }
  return low | LaneMask{high} << 32;
}

inline uint32_t flush_bits(uint32_t bits) { return bits & 0x7F800000 ? bits : bits & 0x80000000; }

inline const uint32_t* read_rows(const Wave& wave, const Operand& operand, uint32_t* spare) {
  if (operand.is_vector()) return wave.words(operand.reg);
  const uint64_t value = wave.scalar(operand);
  if (operand.type == Type::Mask) return expand(value, spare), spare;
  change_row(spare, spare, [&](uint32_t) { return uint32_t(value); });
  if (operand.dwords == 2) {
    change_row(spare + kLanes, spare, [&](uint32_t) { return uint32_t(value >> 32); });
  }
  return spare;
}

inline const uint32_t* modify(const Operand& operand, bool flushes, const uint32_t* from,
                              uint32_t* to) {
  flushes &= operand.type == Type::F32;
  if (!operand.modified && !flushes) return from;
  const int right = 32 - operand.bits, left = right - operand.shift;
  const uint32_t kept = operand.extends_sign ? ~0u : low_bits(operand.bits);
  change_row(to, from, [&](uint32_t x) { return int32_t(x << left) >> right & kept; });
  if (flushes && !operand.widens) change_row(to, to, [](uint32_t x) { return flush_bits(x); });
  if (operand.widens) {
    change_row(to, to, [](uint32_t x) { return bit_cast<uint32_t>(Half::widen(x)); });
  }
  const uint32_t sign = is_short(operand.type) ? 0x8000 : 0x80000000;
  const uint32_t cleared = operand.absolute ? sign : 0, flipped = operand.negated ? sign : 0;
  const int top = (operand.dwords - 1) * kLanes;
  if (top || (cleared | flipped)) {
    change_row(to + top, top ? from + top : to,
               [&](uint32_t x) { return (x & ~cleared) ^ flipped; });
  }
  return to;
}

// A lane whose source lane is missing or inactive gets 0, or else writes no result.
inline LaneMask move_across_lanes(const LanePattern& pattern, LaneMask lanes, int dwords,
                                  const uint32_t* from, uint32_t* to) {
  LaneMask served = 0;
  for (int lane = 0; lane < kLanes; ++lane) {
    const int source = pattern.source[lane] & (kLanes - 1);
    const bool valid = (pattern.source[lane] >= 0) & (lanes >> source);
    served |= LaneMask{valid} << lane;
    to[lane] = valid ? from[source] : 0;
    if (dwords == 2) to[kLanes + lane] = valid ? from[kLanes + source] : 0;
  }
  return lanes & pattern.enabled & (pattern.fills_with_zero ? kAllLanes : served);
}

__attribute__((noinline)) void scale_and_clamp(const Instruction& in, uint32_t* rows) {
  const LaneWork work{rows};
  const auto adjusted = [&](auto value) {
    value = std::ldexp(value, in.scale);
    return in.clamps ? saturated(value) : value;
  };
  for (int lane = 0; lane < kLanes; ++lane) {
    if (in.dst.type == Type::F16) {
      Result<F16>::write(work, lane, adjusted(read_lane<F16>(rows, lane, 0)));
    } else if (in.dst.type == Type::F32) {
      Result<float>::write(work, lane, adjusted(read_lane<float>(rows, lane, 0)));
    } else {
      Result<double>::write(work, lane, adjusted(read_lane<double>(rows, lane, 0)));
    }
  }
}

// Fills `work.out` for every lane, and returns those that take the result.
inline LaneMask compute(Wave& wave, const Instruction& in, const Operand* sources, LaneWork& work) {
  Rows spare[3];
  LaneMask lanes = wave.exec();
  const bool flushes = ~wave.mode & kKeepsSubnormals;
  for (int index = 0; index < in.source_count; ++index) {
    const Operand& source = sources[index];
    uint32_t* const rows = spare[index].words;
    const uint32_t* values = read_rows(wave, source, rows);
    if (in.pattern && index == 0) {
      lanes = move_across_lanes(*in.pattern, lanes, source.dwords, values, rows);
      values = rows;
    }
    work.in[index] = modify(source, flushes, values, rows);
  }
  work.mode = in.mode | (wave.mode & kSaturatesHalves);
  in.kernel(work);
  if (in.clamps || in.scale) scale_and_clamp(in, work.out);
  if (flushes && in.dst.type == Type::F32) {
    change_row(work.out, work.out, [](uint32_t x) { return flush_bits(x); });
  }
  return lanes;
}

inline void commit(Wave& wave, const Operand& dst, LaneMask lanes, uint32_t* result) {
  uint32_t taken_bits = ~0u;
  if (dst.modified) {
    const int spare = 32 - dst.bits;
    const uint32_t kept = dst.extends_sign ? ~0u : low_bits(dst.bits);
    change_row(result, result,
               [&](uint32_t x) { return (int32_t(x << spare) >> spare & kept) << dst.shift; });
    if (dst.keeps_rest) taken_bits = low_bits(dst.bits) << dst.shift;
  }
  alignas(64) uint32_t active[kLanes];
  expand(lanes, active);
  for (int row = 0; row < dst.dwords; ++row) {
    uint32_t* const to = wave.words(dst.reg + row);
#pragma GCC ivdep
    for (int lane = 0; lane < kLanes; ++lane) {
      to[lane] ^= (to[lane] ^ result[row * kLanes + lane]) & active[lane] & taken_bits;
    }
  }
}

}  // namespace

void run_vector(Wave& wave, const Instruction& in) {
  Rows result, flags;
  const bool in_place = wave.exec() == kAllLanes && !in.dst.modified && !in.pattern;
  LaneWork work;
  work.out = in_place && in.dst.dwords ? wave.words(in.dst.reg) : result.words;
  work.flags = flags.words;
  const LaneMask lanes = compute(wave, in, in.src, work);
  if (!in_place && in.dst.dwords) commit(wave, in.dst, lanes, result.words);
  if (in.flags.dwords) {
    const LaneMask raised = compress(flags.words) & lanes;
    wave.set_pair(in.flags.reg, raised);
    if (in.sets_exec) wave.set_pair(kExec, raised);
  }
}

void run_packed(Wave& wave, const Instruction& in) {
  Rows result;
  LaneWork work;
  for (int half = 0; half < 2; ++half) {
    work.out = result.words + half * kLanes;
    compute(wave, in, in.src + 3 * half, work);
  }
  if (in.dst.dwords == 1) {
    for (int lane = 0; lane < kLanes; ++lane)
      result.words[lane] |= result.words[kLanes + lane] << 16;
  }
  commit(wave, in.dst, wave.exec(), result.words);
}

Handler vector_handler() { return vectorised<run_vector>(); }
Handler packed_handler() { return vectorised<run_packed>(); }

void add_packed_ops(Ops& ops) {
  for (const std::string name :
       {"mad_i16",       "mul_lo_u16",    "add_i16",       "sub_i16",      "lshlrev_b16",
        "lshrrev_b16",   "ashrrev_i16",   "max_i16",       "min_i16",      "mad_u16",
        "add_u16",       "sub_u16",       "max_u16",       "min_u16",      "fma_f16",
        "add_f16",       "mul_f16",       "min_f16",       "max_f16",      "fma_f32",
        "mul_f32",       "add_f32",       "mov_b32",       "minimum3_f16", "maximum3_f16",
        "add_i16 clamp", "sub_i16 clamp", "add_u16 clamp", "sub_u16 clamp"}) {
    Op op = ops["v_" + name];
    op.run = packed_handler();
    op.traits = kPacked;
    ops.add("v_pk_" + name, op);
  }
  ops.add("v_pk_fmac_f16", ops["v_pk_fma_f16"], kAccumulates);
}

}  // namespace kernelproof::sim::cdna
