// Between a wave's registers and the packed data of an access.
#include <utility>

#include "sim/cdna/run/transfer.h"

namespace kernelproof::sim::cdna {

void deliver(Wave& wave, const Instruction& in, const Operand& to, LaneMask lanes,
             const Request& request, const Payload& payload) {
  const uint32_t size = request.size, dwords = (size + 3) / 4;
  const auto* const words = reinterpret_cast<const uint32_t*>(payload.bytes);
  const auto* const halves = reinterpret_cast<const uint16_t*>(payload.bytes);
  // With ECC on, as on these chips, a load into half of a register clears the other half.
  const auto placed = [&](uint32_t value) {
    const int spare = 32 - 8 * size;
    if (to.extends_sign) value = int32_t(value << spare) >> spare;
    return (value & uint32_t(low_bits(to.bits))) << to.shift;
  };
  uint32_t* const rows = wave.words(to.reg);
  if (size == 16 && lanes == kAllLanes) {
#pragma GCC ivdep
    for (int lane = 0; lane < kLanes; ++lane) {
      rows[lane] = words[4 * lane], rows[kLanes + lane] = words[4 * lane + 1];
      rows[2 * kLanes + lane] = words[4 * lane + 2], rows[3 * kLanes + lane] = words[4 * lane + 3];
    }
  } else if (size >= 4) {
    for (uint32_t row = 0; row < dwords; ++row) {
      for (int lane : EachLane(lanes)) rows[row * kLanes + lane] = words[lane * dwords + row];
    }
  } else {
    for (int lane : EachLane(lanes))
      rows[lane] = placed(size == 2 ? halves[lane] : payload.bytes[lane]);
  }

  if (!payload.undefined && !wave.undefined.any) return;
  for (uint32_t row = 0; row < dwords; ++row) {
    uint32_t bits[kLanes] = {};
    Undefined::Origin origin{};
    bool some = false;
    for (int lane : EachLane(payload.undefined)) {
      for (int byte : EachLane(payload.undefined_in(lane) >> 4 * row & 15)) {
        bits[lane] |= 0xFFu << 8 * byte;
      }
      if (size < 4) bits[lane] = placed(bits[lane]);
      if (!bits[lane] || std::exchange(some, true)) continue;
      const uint64_t address = request.address[lane];
      origin = {in.site, request.space == Space::Flat ? space_at(address) : request.space, address};
    }
    wave.undefined.assign(to.reg + row, lanes, some ? bits : nullptr, origin);
  }
}

void collect(Wave& wave, const Instruction& in, const Operand& from, const Request& request,
             Payload& payload) {
  const uint32_t size = request.size, dwords = (size + 3) / 4;
  const uint32_t* const rows = wave.words(from.reg);
  const auto pack = [&](auto* elements, auto dword_count) {
    constexpr int count = dword_count;
#pragma GCC ivdep
    for (int lane = 0; lane < kLanes; ++lane) {
#pragma GCC unroll 4
      for (int row = 0; row < count; ++row) {
        elements[lane * count + row] = rows[row * kLanes + lane] >> from.shift;
      }
    }
  };
  auto* const words = reinterpret_cast<uint32_t*>(payload.bytes);
  switch (size) {
    case 1: pack(payload.bytes, std::integral_constant<int, 1>()); break;
    case 2: pack(reinterpret_cast<uint16_t*>(words), std::integral_constant<int, 1>()); break;
    case 4: pack(words, std::integral_constant<int, 1>()); break;
    case 8: pack(words, std::integral_constant<int, 2>()); break;
    case 12: pack(words, std::integral_constant<int, 3>()); break;
    default: pack(words, std::integral_constant<int, 4>());
  }

  for (uint32_t row = 0; wave.undefined.any && row < dwords; ++row) {
    if (!wave.undefined.registers.has(from.reg + row)) continue;
    for (int lane : EachLane(request.lanes)) {
      const uint32_t bits = wave.undefined.bits(from.reg + row, lane) >> from.shift;
      uint32_t bytes = 0;
      for (uint32_t byte = 0; byte < std::min(size, 4u); ++byte) {
        bytes |= (field(bits, 8 * byte, 8) != 0) << byte;
      }
      const Space space =
          request.space == Space::Flat ? space_at(request.address[lane]) : request.space;
      if (bytes && space == Space::Global) {
        wave.undefined.report(in, from.reg + row, lane, "is stored to global memory");
      }
      payload.mark_undefined(lane, bytes << 4 * row);
    }
  }
}

}  // namespace kernelproof::sim::cdna
