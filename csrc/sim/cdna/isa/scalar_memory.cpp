// Scalar loads. They go through the constant cache, so the counters leave them out.
#include "sim/cdna/isa/isa.h"
#include "sim/cdna/run/transfer.h"

namespace kernelproof::sim::cdna {
namespace {

// How many of the bytes may be read. Compilers widen an aligned load past what they need, so then
// only using the rest is a mistake. Otherwise all are tried, and the machine reports.
uint32_t readable_bytes(const Wave& wave, uint64_t address, uint32_t bytes) {
  const Allocation* allocation = wave.block.context.launch.memory.find(address);
  if (!allocation || address % bytes) return bytes;
  const AddressRange allowed = allocation->allowed_around(address);
  return allowed.holds(address, 1) ? std::min<uint64_t>(bytes, allowed.end - address) : bytes;
}

void load_global_dwords(Wave& wave, const Instruction& in, uint64_t address) {
  const uint32_t readable = readable_bytes(wave, address, 4 * in.dst.dwords);
  for (uint32_t offset = 0; offset < 4u * in.dst.dwords; offset += 4) {
    const uint32_t wanted = std::min(readable - std::min(readable, offset), 4u);
    uint32_t value = 0, undefined = ~low_bits(8 * wanted);
    for (uint32_t done = 0, size = wanted == 4 ? 4 : 1; done < wanted; done += size) {
      const uint64_t place = address + offset + done;
      Payload payload;
      wave.block.global.load(
          {in.site, wave.first_thread, 1, &place, size, Traits(in.access | kCollective)}, payload);
      std::memcpy(reinterpret_cast<uint8_t*>(&value) + done, payload.bytes, size);
      for (int byte : EachLane(payload.undefined_in(0))) undefined |= 0xFFu << 8 * (done + byte);
    }
    const Reg reg = in.dst.reg + offset / 4;
    *wave.words(reg) = value;
    wave.undefined.assign(reg, 1, undefined ? &undefined : nullptr,
                          {in.site, Space::Global, address + offset + wanted % 4, wanted < 4});
  }
}

}  // namespace

void run_scalar_load(Wave& wave, const Instruction& in) {
  LaneMask known = 1;
  for (const int operand : {kBase, kScalarOffset}) {
    known = wave.undefined.require_defined(in, in.src[operand], known, "is used as an address");
  }
  const uint64_t address =
      wave.scalar(in.src[kBase]) + uint32_t(wave.scalar(in.src[kScalarOffset])) + in.offset;
  if (known && space_at(address) != Space::Dispatch) return load_global_dwords(wave, in, address);

  const uint32_t bytes = 4 * in.dst.dwords;
  const uint8_t* const source = wave.block.dispatch.at(address, bytes);
  source ? std::memcpy(wave.words(in.dst.reg), source, bytes)
         : std::memset(wave.words(in.dst.reg), 0, bytes);
  if (known && !source) {
    wave.report(FindingKind::OutOfBounds, in, 0,
                text({"a read of ", bytes, " bytes is outside the kernel's arguments"}), address);
  }
  for (Reg reg = 0; wave.undefined.any && reg < in.dst.dwords; ++reg) {
    wave.undefined.assign(in.dst.reg + reg, 1, nullptr, {});
  }
}

}  // namespace kernelproof::sim::cdna
