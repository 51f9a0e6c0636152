#include "sim/ptx/run/undefined.h"

#include <cstring>

#include "sim/machine/text.h"

namespace kernelproof::sim::ptx {
namespace {

// One lane of a row, of a given kind.
uint64_t get(const Row& row, RegKind kind, int lane) {
  if (kind == RegKind::Predicate) return row.lane[0] >> lane & 1;
  return kind == RegKind::Wide ? reinterpret_cast<const uint64_t*>(&row)[lane] : row.lane[lane];
}

void put(Row& row, RegKind kind, int lane, uint64_t value) {
  if (kind == RegKind::Predicate) {
    row.lane[0] = (row.lane[0] & ~(1u << lane)) | (value & 1) << lane;
  } else if (kind == RegKind::Wide) {
    reinterpret_cast<uint64_t*>(&row)[lane] = value;
  } else {
    row.lane[lane] = value;
  }
}

// For an operation that only moves and masks bits, a result bit is undefined exactly if it differs
// between a run with the undefined source bits all 0 and one with them all 1.
void probe(Warp& warp, const Instruction& in, int sources, Mask lanes, uint64_t* differing) {
  uint64_t saved[2][kWarpSize];
  const auto for_each_source = [&](auto visit) {
    for (int index = 0; index < sources; ++index) {
      const Reg reg = in.src[index];
      for (int lane : EachLane(lanes & warp.undefined[reg])) {
        visit(warp.rows[reg], warp.kind(reg), lane, saved[index][lane],
              undefined_bits(warp, reg, lane));
      }
    }
  };
  for_each_source([](Row& row, RegKind kind, int lane, uint64_t& value, uint64_t) {
    value = get(row, kind, lane);
  });

  Instruction trial = in;
  trial.dst[0] = kScratch;
  for (const uint64_t fill : {uint64_t{0}, ~uint64_t{0}}) {
    for_each_source([&](Row& row, RegKind kind, int lane, uint64_t value, uint64_t bits) {
      put(row, kind, lane, (value & ~bits) | (fill & bits));
    });
    trial.run(warp, trial, kAllLanes);
    for (int lane : EachLane(lanes)) {
      differing[lane] ^= get(warp.rows[kScratch], warp.kind(in.dst[0]), lane);
    }
  }
  for_each_source([](Row& row, RegKind kind, int lane, uint64_t value, uint64_t) {
    put(row, kind, lane, value);
  });
}

// The undefined bits of a result, for the flows that need no probe.
uint64_t combine(const Warp& warp, const Instruction& in, int lane) {
  const auto of = [&](int source) { return undefined_bits(warp, in.src[source], lane); };
  const auto halves = [](bool high, bool low) {
    return (high ? 0xFFFF0000 : 0) | (low ? 0xFFFF : 0);
  };
  const uint64_t any = of(0) | of(1) | of(2) | of(3);
  switch (in.flow) {
    case Flow::Halves: return halves(any >> 16, any & 0xFFFF);
    case Flow::LowHalf: return halves(any & 0xFFFF, any & 0xFFFF);
    case Flow::OnePerHalf: return halves(of(0), of(1));
    default: return any;
  }
}

// Compilers copy, split and join the results of a wgmma in flight, and ptxas takes that out again.
bool is_move(const Warp& warp, const Instruction& in) {
  return warp.block.context.launch.listing.sites[in.site].instruction.compare(0, 4, "mov.") == 0;
}

const char* name_of(Space space) {
  return space == Space::Shared ? "shared" : space == Space::Local ? "local" : "global";
}

}  // namespace

uint64_t undefined_bits(const Warp& warp, Reg reg, int lane) {
  if (!(warp.undefined[reg] >> lane & 1)) return 0;
  const RegKind kind = warp.kind(reg);
  return kind == RegKind::Predicate ? 1 : get(warp.undefined_bits[reg], kind, lane);
}

void set_undefined_bits(Warp& warp, Reg reg, int lane, uint64_t bits) {
  const RegKind kind = warp.kind(reg);
  if (kind == RegKind::Narrow) bits = uint32_t(bits);
  warp.undefined[reg] = (warp.undefined[reg] & ~(1u << lane)) | Mask{bits != 0} << lane;
  warp.tainted |= Mask{bits != 0} << lane;
  if (bits && kind != RegKind::Predicate) put(warp.undefined_bits[reg], kind, lane, bits);
}

void spoil(Warp& warp, Reg reg, Mask lanes, Mask spoiled, uint32_t origin) {
  warp.undefined[reg] = (warp.undefined[reg] & ~lanes) | spoiled;
  if (!spoiled) return;
  warp.tainted |= spoiled;
  warp.origin[reg] = origin;
  const RegKind kind = warp.kind(reg);
  if (kind == RegKind::Predicate) return;
  if (spoiled == warp.undefined[reg]) {
    std::memset(&warp.undefined_bits[reg], 0xFF, sizeof(Row) * rows_of(kind));
  } else {
    for (int lane : EachLane(spoiled)) put(warp.undefined_bits[reg], kind, lane, ~0ull);
  }
}

void run_with_undefined(Warp& warp, const Instruction& in, Mask active) {
  const Mask unsure = warp.undefined[in.guard] & active;
  const Mask lanes = active & (warp.predicate(in.guard) ^ in.guard_flip);
  if (in.flow == Flow::Own) {
    require_defined(warp, in.site, in.guard, active, "decides whether this instruction runs");
    if (lanes & ~unsure) in.run(warp, in, lanes & ~unsure);
    return;
  }

  // Lanes in which the whole result is undefined, and lanes in which part of it may be.
  const int data_sources = in.flow == Flow::Spread     ? 0
                           : in.flow == Flow::MovesOne ? 1
                           : in.flow == Flow::MovesTwo ? 2
                                                       : 4;
  Mask whole = unsure, partial = 0;
  uint32_t origin = warp.origin[in.guard];
  for (int index = 0; index < 4; ++index) {
    const Mask bad = warp.undefined[in.src[index]] & lanes;
    (index < data_sources ? partial : whole) |= bad;
    if (bad) origin = warp.origin[in.src[index]];
    if (bad && is_in_flight(origin) && !is_move(warp, in)) {
      report_undefined(warp, in.site, in.src[index], bad, "is used");
    }
  }
  partial &= ~whole;

  uint64_t bits[kWarpSize];
  for (int lane : EachLane(partial)) bits[lane] = 0;
  if (data_sources == 4) {
    for (int lane : EachLane(partial)) {
      bits[lane] = combine(warp, in, lane);
    }
  } else if (partial) {
    probe(warp, in, data_sources, partial, bits);
  }

  if (lanes) in.run(warp, in, lanes);
  spoil(warp, in.dst[0], lanes | unsure, whole, origin);
  for (int lane : EachLane(partial)) set_undefined_bits(warp, in.dst[0], lane, bits[lane]);
  if (warp.undefined[in.dst[0]] & partial) warp.origin[in.dst[0]] = origin;
}

void report_undefined(Warp& warp, uint32_t site, Reg reg, Mask lanes, const char* use) {
  const BlockContext& context = warp.block.context;
  const int lane = first_lane(lanes);
  const uint32_t origin = warp.origin[reg];
  if (is_in_flight(origin)) {
    return warp.report(
        FindingKind::WgmmaNotAwaited, site, lane,
        text({"a result of the wgmma at ", context.launch.listing.locate(origin & ~kInFlight), " ",
              use, " before wgmma.wait_group has waited for it"}));
  }
  std::optional<uint64_t> address;
  std::string source = "a register that was never written";
  if (const auto found = warp.undefined_loads.find(origin); found != warp.undefined_loads.end()) {
    const UndefinedLoad& load = found->second;
    address = load.address[load.lanes >> lane & 1 ? lane : first_lane(load.lanes)];
    const Space space = load.space == Space::Generic ? space_at(*address) : load.space;
    source = text({"uninitialised ", name_of(space), " memory, read at ",
                   context.launch.listing.locate(origin), ","});
  } else if (origin != kNeverWritten) {
    source = text({"a lane that took no part in the shuffle at ",
                   context.launch.listing.locate(origin), ","});
  }
  context.report(FindingKind::Uninitialised, site, warp.first_thread + lane, address,
                 text({"a value from ", source, " ", use}));
}

std::vector<SavedRegister> save_lane(const Warp& warp, int lane) {
  std::vector<SavedRegister> saved;
  for (Reg reg = kReservedRows; reg < warp.undefined.size(); reg += rows_of(warp.kind(reg))) {
    saved.push_back({get(warp.rows[reg], warp.kind(reg), lane), undefined_bits(warp, reg, lane)});
  }
  return saved;
}

void restore_lane(Warp& warp, int lane, const std::vector<SavedRegister>& saved) {
  Reg reg = kReservedRows;
  for (const SavedRegister& old : saved) {
    put(warp.rows[reg], warp.kind(reg), lane, old.value);
    set_undefined_bits(warp, reg, lane, old.undefined_bits);
    reg += rows_of(warp.kind(reg));
  }
}

void copy_lanes(Warp& warp, Reg to, Reg from, Mask lanes) {
  const RegKind kind = warp.kind(from);
  const Mask bad = warp.undefined[from] & lanes;
  for (int lane : EachLane(lanes)) put(warp.rows[to], kind, lane, get(warp.rows[from], kind, lane));
  for (int lane : EachLane(bad))
    put(warp.undefined_bits[to], kind, lane, undefined_bits(warp, from, lane));
  warp.undefined[to] = (warp.undefined[to] & ~lanes) | bad;
  if (bad) warp.origin[to] = warp.origin[from];
}

}  // namespace kernelproof::sim::ptx
