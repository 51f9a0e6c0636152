// The encodings that DWARF's line table and its tree of functions share, in versions 4 and 5.
#pragma once

#include "sim/machine/elf.h"

namespace kernelproof::sim::dwarf {

enum Form : uint64_t {
  kAddress = 0x01,
  kString = 0x08,
  kStringOffset = 0x0E,
  kLineStringOffset = 0x1F,
  kImplicit = 0x21,
  kRangesIndex = 0x23,
};

inline bool is_address_index(uint64_t form) {
  return form == 0x1B || (form >= 0x29 && form <= 0x2C);
}

// Takes one unit, without its length, from the front of a section.
inline Bytes take_unit(Bytes& section) {
  return {section.take(section.read<uint32_t>()), "a unit"};
}

// Strings and blocks are passed over.
inline uint64_t read_number(Bytes& bytes, uint64_t form) {
  switch (form) {
    case 0x0B:
    case 0x0C:
    case 0x11:
    case 0x25:
    case 0x29: return bytes.little_endian(1);
    case 0x05:
    case 0x12:
    case 0x26:
    case 0x2A: return bytes.little_endian(2);
    case 0x27:
    case 0x2B: return bytes.little_endian(3);
    case 0x06:
    case 0x0E:
    case 0x10:
    case 0x13:
    case 0x17:
    case 0x1F:
    case 0x28:
    case 0x2C: return bytes.little_endian(4);
    case 0x01:
    case 0x07:
    case 0x14:
    case 0x20: return bytes.little_endian(8);
    case 0x0D:
    case 0x0F:
    case 0x15:
    case 0x1A:
    case 0x1B:
    case 0x22:
    case 0x23: return bytes.leb128();
    case 0x19:
    case 0x21: return 0;
    case 0x08: return bytes.string().size();
    case 0x0A: return bytes.take(bytes.little_endian(1)).size();
    case 0x03: return bytes.take(bytes.little_endian(2)).size();
    case 0x04: return bytes.take(bytes.little_endian(4)).size();
    case 0x09:
    case 0x18: return bytes.take(bytes.leb128()).size();
    case 0x1E: return bytes.take(16).size();
    default: damaged("its debugging information has an unknown form");
  }
}

}  // namespace kernelproof::sim::dwarf
