#include "sim/machine/inlined_calls.h"

namespace kernelproof::sim::dwarf {
namespace {

constexpr uint64_t kCompileUnit = 0x11, kInlinedSubroutine = 0x1D;

enum AttributeName : uint64_t {
  kLineTable = 0x10,
  kLowPc = 0x11,
  kHighPc = 0x12,
  kRanges = 0x55,
  kCallFile = 0x58,
  kCallLine = 0x59,
  kAddressBase = 0x73,
  kRangesBase = 0x74,
};

struct Attribute {
  uint64_t name, form, value;
};

// An abbreviation is an entry whose values are still to be read.
struct Entry {
  uint64_t tag = 0;
  std::vector<Attribute> attributes;

  Attribute operator[](uint64_t name) const {
    for (const Attribute& attribute : attributes) {
      if (attribute.name == name) return attribute;
    }
    return {};
  }
};

std::map<uint64_t, Entry> read_abbreviations(Bytes bytes) {
  std::map<uint64_t, Entry> entries;
  while (const uint64_t code = bytes.leb128()) {
    Entry& entry = entries[code];
    entry.tag = bytes.leb128();
    bytes.take(1);  // whether it has children
    for (Attribute next; (next = {bytes.leb128(), bytes.leb128(), 0}).name;) {
      if (next.form == kImplicit) next.value = bytes.leb128(true);
      entry.attributes.push_back(next);
    }
  }
  return entries;
}

struct Unit {
  const Elf& elf;
  uint32_t version;
  Entry root;

  uint64_t address_at(uint64_t index) const {
    return elf.section(".debug_addr").from(root[kAddressBase].value + 8 * index).little_endian(8);
  }
  uint64_t address(Attribute attribute) const {
    return is_address_index(attribute.form) ? address_at(attribute.value) : attribute.value;
  }

  std::vector<AddressRange> old_ranges(Bytes list) const {
    std::vector<AddressRange> ranges;
    for (uint64_t base = address(root[kLowPc]);;) {
      const auto pair = list.read<AddressRange>();
      if (!pair.begin && !pair.end) return ranges;
      pair.begin == ~0ull ? void(base = pair.end)
                          : ranges.push_back({base + pair.begin, base + pair.end});
    }
  }

  std::vector<AddressRange> new_ranges(Bytes list) const {
    std::vector<AddressRange> ranges;
    const auto add_sized = [&](uint64_t begin) {
      ranges.push_back({begin, begin + list.leb128()});
    };
    for (uint64_t base = address(root[kLowPc]);;) {
      switch (list.read<uint8_t>()) {
        case 1: base = address_at(list.leb128()); break;
        case 2: ranges.push_back({address_at(list.leb128()), address_at(list.leb128())}); break;
        case 3: add_sized(address_at(list.leb128())); break;
        case 4: ranges.push_back({base + list.leb128(), base + list.leb128()}); break;
        case 5: base = list.little_endian(8); break;
        case 6: ranges.push_back(list.read<AddressRange>()); break;
        case 7: add_sized(list.little_endian(8)); break;
        default: return ranges;
      }
    }
  }

  std::vector<AddressRange> ranges_of(const Entry& entry) const {
    Attribute list = entry[kRanges];
    if (!list.name) {
      const uint64_t low = address(entry[kLowPc]);
      const Attribute high = entry[kHighPc];
      return {{low, high.form == kAddress ? high.value : low + high.value}};
    }
    if (version < 5) return old_ranges(elf.section(".debug_ranges").from(list.value));
    const Bytes lists = elf.section(".debug_rnglists");
    if (const uint64_t base = root[kRangesBase].value; list.form == kRangesIndex) {
      list.value = base + lists.from(base + 4 * list.value).little_endian(4);
    }
    return new_ranges(lists.from(list.value));
  }
};

}  // namespace

std::vector<InlinedCall> read_inlined_calls(const Elf& elf) {
  std::vector<InlinedCall> calls;
  for (Bytes section = elf.section(".debug_info"); !section.empty();) {
    Bytes bytes = take_unit(section);
    Unit unit{elf, bytes.read<uint16_t>()};
    bytes.take(unit.version < 5 ? 0 : 2);
    auto entries = read_abbreviations(elf.section(".debug_abbrev").from(bytes.read<uint32_t>()));
    bytes.take(unit.version < 5 ? 1 : 0);

    while (!bytes.empty()) {
      Entry& entry = entries[bytes.leb128()];
      for (Attribute& attribute : entry.attributes) {
        if (attribute.form != kImplicit) attribute.value = read_number(bytes, attribute.form);
      }
      if (entry.tag == kCompileUnit) unit.root = entry;
      if (entry.tag != kInlinedSubroutine) continue;
      for (const AddressRange& range : unit.ranges_of(entry)) {
        calls.push_back(
            {range, unit.root[kLineTable].value, entry[kCallFile].value, entry[kCallLine].value});
      }
    }
  }
  return calls;
}

}  // namespace kernelproof::sim::dwarf
