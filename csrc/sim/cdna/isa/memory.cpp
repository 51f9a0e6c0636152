// Loads, stores and atomics of vector registers, in every address space.
#include "sim/cdna/isa/isa.h"
#include "sim/cdna/run/transfer.h"

namespace kernelproof::sim::cdna {
namespace {

constexpr uint32_t kDescriptorDwords = 4;

// A descriptor has room for 48 bits of an address, and the machine's device memory lies above.
uint64_t buffer_base(const Wave& wave, uint64_t low_part) {
  const AddressSpace& memory = wave.block.context.launch.memory;
  const uint64_t on_device = low_part | kDeviceAddressBase;
  return memory.find(low_part) && !memory.find(on_device) ? low_part : on_device;
}

struct Addresses : Request {
  Addresses(Wave& wave, const Instruction& in, int32_t offset) : wave_(wave), in_(in) {
    space = in.space, size = in.size, traits = in.access;
    lanes = wave.exec();
    for (const int operand : {kLaneAddress, kBase, kScalarOffset}) {
      lanes = wave.undefined.require_defined(in, in.src[operand], lanes, "is used as an address");
    }
    in.src[kBase].dwords == kDescriptorDwords ? in_buffer(offset) : from_base(offset);
  }

  // Lanes that take no part load zeros.
  void move(Direction direction, Payload& payload) {
    if (direction == Direction::Load && lanes != wave_.exec()) {
      std::memset(payload.bytes, 0, size * kLanes);
    }
    transfer(wave_, in_, *this, direction, payload);
    for (uint32_t offset = 0; cut_short_ && offset < size; offset += 4) {
      Request part = *this;
      part.lanes = 0;
      for (int lane : EachLane(cut_short_)) {
        if (address[lane] + offset + 4 <= buffer_end_) part.lanes |= lane_bit(lane);
      }
      transfer_part(wave_, in_, part, offset, 4, direction, payload);
    }
  }

 private:
  void from_base(int32_t offset) {
    const Operand& own = in_.src[kLaneAddress];
    const uint64_t base = wave_.scalar(in_.src[kBase]) + offset;
    const uint64_t kept = space == Space::Shared || space == Space::Private ? 0xFFFFFFFF : ~0ull;
    if (!own.dwords) return void(std::fill_n(address, kLanes, base & kept));
    const uint32_t* const rows = wave_.words(own.reg);
    if (own.dwords == 2) {
      for (int lane = 0; lane < kLanes; ++lane) {
        address[lane] = base + (rows[lane] | uint64_t{rows[kLanes + lane]} << 32);
      }
    } else {
      for (int lane = 0; lane < kLanes; ++lane) address[lane] = (base + rows[lane]) & kept;
    }
  }

  // What lies past a buffer's own size is left out, dword by dword. That is defined, and is how
  // compilers mask an access.
  void in_buffer(int32_t offset) {
    const uint32_t* const descriptor = wave_.words(in_.src[kBase].reg);
    const uint32_t stride = field(descriptor[1], 16, 14), records = descriptor[2];
    const bool indexed = in_.mode & kHasIndex;
    if (field(descriptor[1], 31, 1) || field(descriptor[3], 23, 1)) {
      wave_.refuse(in_, {Status::NotSupported, "buffers that swizzle or add the thread's number"});
      lanes = 0;
    }
    const uint64_t base = buffer_base(wave_, wave_.pair(in_.src[kBase].reg) & low_bits(48)) +
                          uint32_t(wave_.scalar(in_.src[kScalarOffset]));
    buffer_end_ = base + records;
    const uint32_t* const rows = in_.mode ? wave_.words(in_.src[kLaneAddress].reg) : nullptr;
    for (int lane = 0; lane < kLanes; ++lane) {
      const uint32_t index = indexed ? rows[lane] : 0;
      const uint32_t within = offset + (in_.mode & kHasOffset ? rows[indexed * kLanes + lane] : 0);
      address[lane] = base + uint64_t{index} * stride + within;
      if (indexed && stride ? index < records : uint64_t{within} + size <= records) continue;
      if (!indexed && size > 4 && within < records) cut_short_ |= lanes & lane_bit(lane);
      lanes &= ~lane_bit(lane);
    }
  }

  Wave& wave_;
  const Instruction& in_;
  LaneMask cut_short_ = 0;
  uint64_t buffer_end_ = 0;
};

void load_into(Wave& wave, const Instruction& in, const Operand& dst, Addresses& from) {
  Payload payload;
  from.move(Direction::Load, payload);
  deliver(wave, in, dst, wave.exec(), from, payload);
}

void store_from(Wave& wave, const Instruction& in, const Operand& data, int32_t offset) {
  Addresses to(wave, in, offset);
  Payload payload;
  collect(wave, in, data, to, payload);
  to.move(Direction::Store, payload);
}

struct AtomicOperands {
  const Wave& wave;
  const Instruction& in;

  uint64_t value(const Operand& operand, int lane) const {
    if (!operand.dwords) return 0;
    const uint32_t* const rows = wave.words(operand.reg);
    return rows[lane] | (operand.dwords == 2 ? uint64_t{rows[kLanes + lane]} << 32 : 0);
  }

  static void apply(const void* erased, int lane, uint8_t* memory) {
    const auto& self = *static_cast<const AtomicOperands*>(erased);
    const Instruction& in = self.in;
    uint64_t content = 0;
    std::memcpy(&content, memory, in.size);
    content =
        in.atomic(content, self.value(in.src[kData], lane), self.value(in.src[kSecondData], lane));
    std::memcpy(memory, &content, in.size);
  }
};

}  // namespace

void run_load(Wave& wave, const Instruction& in) {
  Addresses from(wave, in, in.offset);
  load_into(wave, in, in.dst, from);
}

void run_store(Wave& wave, const Instruction& in) {
  if (in.space == Space::Global) wave.block.divergence.note_store(wave, in);
  store_from(wave, in, in.src[kData], in.offset);
}

void run_load_two(Wave& wave, const Instruction& in) {
  Addresses first(wave, in, in.offset), second(wave, in, in.second_offset);
  Operand half = in.dst;
  load_into(wave, in, half, first);
  half.reg += in.size / 4;
  load_into(wave, in, half, second);
}

void run_store_two(Wave& wave, const Instruction& in) {
  store_from(wave, in, in.src[kData], in.offset);
  store_from(wave, in, in.src[kSecondData], in.second_offset);
}

void run_atomic(Wave& wave, const Instruction& in) {
  Addresses at(wave, in, in.offset);
  for (const int operand : {kData, kSecondData}) {
    at.lanes =
        wave.undefined.require_defined(in, in.src[operand], at.lanes, "is an operand of an atomic");
  }
  if (in.space == Space::Global) wave.block.divergence.note_store(wave, in);
  const AtomicOperands operands{wave, in};
  Payload previous;
  std::memset(previous.bytes, 0, in.size * kLanes);
  transfer_atomically(wave, in, at, {AtomicOperands::apply, &operands, in.update}, previous);
  if (in.dst.dwords) deliver(wave, in, in.dst, wave.exec(), at, previous);
}

void run_load_to_shared(Wave& wave, const Instruction& in) {
  Addresses from(wave, in, in.offset);
  Payload payload;
  from.move(Direction::Load, payload);
  const uint32_t address_bits = wave.block.program.chip.generation > 3 ? 18 : 16;
  const uint32_t address = field(*wave.words(kM0), 0, address_bits) + in.offset;
  if (in.size < 4) {
    // Each lane fills a dword.
    for (int lane = kLanes - 1; lane >= 0; --lane) {
      uint32_t value = 0;
      std::memcpy(&value, payload.bytes + lane * in.size, in.size);
      std::memcpy(payload.bytes + lane * 4, &value, 4);
    }
  }
  start_in_shared(wave, in, address, wave.exec(), payload);
  if (wave.block.context.launch.habits.signals_between_blocks()) {
    wave.waits.note.source = std::make_shared<Request>(from);
  }
}

// Each sixteen lanes read a tile, row after row, and each gets one of its sixteen columns.
void run_transposing_load(Wave& wave, const Instruction& in) {
  Addresses from(wave, in, in.offset);
  require_aligned(wave, in, from, 8);
  Payload tiles, columns;
  if (from.lanes != kAllLanes) std::memset(tiles.bytes, 0, 8 * kLanes);
  from.move(Direction::Load, tiles);
  const auto transpose = [&](auto element) {
    constexpr uint32_t kBytes = sizeof element;
    for (uint32_t lane = 0; lane < kLanes; ++lane) {
      for (uint32_t row = 0; row < 8 / kBytes; ++row) {
        const uint32_t at = lane / 16 * 128 + (row * 16 + lane % 16) * kBytes;
        std::memcpy(columns.bytes + lane * 8 + row * kBytes, tiles.bytes + at, kBytes);
        if (!tiles.undefined) continue;
        columns.mark_undefined(lane, field(tiles.undefined_in(at / 8), at % 8, kBytes)
                                         << row * kBytes);
      }
    }
  };
  in.mode == 2 ? transpose(uint16_t{}) : transpose(uint8_t{});
  deliver(wave, in, in.dst, wave.exec(), from, columns);
}

}  // namespace kernelproof::sim::cdna
