// wgmma. Each warp of a group of four multiplies 16 rows, by the steps of ldmatrix and mma. That
// happens at once, but its operands and results count as in flight until it is waited for.
#include <charconv>

#include "sim/ptx/isa/fragments.h"
#include "sim/ptx/isa/isa.h"
#include "sim/ptx/isa/transfer.h"
#include "sim/ptx/tensor_map.h"

namespace kernelproof::sim::ptx {
namespace {

constexpr uint32_t kGroupWarps = 4;

// The address that a lane gives to ldmatrix, for two tiles of 8 rows or columns from `first` on.
// `how` says whether the operand is B, whose slabs come before its tiles, and whether it is
// transposed.
enum : uint32_t { kPlainA = 0, kOfB = 1, kTransposed = 2 };

uint32_t row_address(uint64_t descriptor, uint32_t lane, uint32_t first, uint32_t how) {
  const auto field = [&](int bit) { return uint32_t(descriptor >> bit & 0x3FFF) << 4; };
  const uint32_t leading = field(16), stride = field(32), mode = descriptor >> 62;
  const uint32_t width = mode ? 256 >> mode : 16, row = lane % 8;
  const uint32_t tile = first + (lane >> (how & kOfB ? 4 : 3) & 1);
  const uint32_t slab = lane >> (how & kOfB ? 3 : 4) & 1, across = width / 16;
  const uint32_t offset = !mode ? tile * stride + slab * leading
                          : how & kTransposed
                              ? tile % across * 16 + tile / across * leading + slab * stride
                              : tile * stride + slab * 16;
  return swizzled(field(0) + offset + row * width, width, descriptor >> 49 & 7);
}

uint32_t first_tile_of(uint32_t warp) { return warp % kGroupWarps * 2; }
uint32_t flipped(uint32_t factors, uint32_t signs) { return factors ^ signs; }

// A later wgmma may go on with sums that are in flight. src[4] says whether it does, and src[5] is
// the register, out of sight of the interpreter's own check.
void take_sum(Warp& warp, const Instruction& in, Mask) {
  const Reg from = in.src[5], to = in.dst[0];
  const Mask keeps =
      require_defined(warp, in.site, in.src[4], kAllLanes, "is an operand of wgmma") &
      warp.predicate(in.src[4]);
  const uint32_t origin = warp.origin[from];
  const Mask undefined = is_in_flight(origin) ? 0 : warp.undefined[from] & keeps;
  const uint32_t* const values = warp.values<uint32_t>(from);
  for (int lane = 0; lane < kWarpSize; ++lane) {
    warp.values<uint32_t>(to)[lane] = keeps & kLaneBits[lane] ? values[lane] : 0;
  }
  spoil(warp, to, kAllLanes, undefined, origin);
}

void give_sum(Warp& warp, const Instruction& in, Mask) {
  const Reg from = in.src[5], to = in.dst[0];
  const Mask undefined = warp.undefined[from];
  warp.rows[to] = warp.rows[from];
  undefined ? spoil(warp, to, kAllLanes, undefined, warp.origin[from])
            : spoil(warp, to, kAllLanes, kAllLanes, in.site | kInFlight);
}

void start_product(Warp& warp, const Instruction& in, Mask lanes) {
  if (!has_whole_warp(warp, in, lanes)) return;
  if (warp.block.warps.size() < (warp.index | (kGroupWarps - 1)) + 1) {
    return warp.fail(FindingKind::BarrierDivergence, in.site, 0,
                     "wgmma needs all 4 warps of its group");
  }
  warp.products.push_back({in.site, warp.product_groups});
}

void commit_products(Warp& warp, const Instruction&, Mask) { ++warp.product_groups; }

// `immediate` groups may stay in flight. One warp's wait ends the reads of all four.
void test_products(Warp& warp, const Instruction& in, Mask) {
  BlockState& block = warp.block;
  const uint32_t group = warp.index / kGroupWarps;
  const int64_t awaited = int64_t{warp.product_groups} - in.immediate;
  const auto first = block.warps.begin() + group * kGroupWarps;
  const auto last = first + std::min<size_t>(kGroupWarps, block.warps.end() - first);
  const bool is_over =
      std::all_of(first, last, [&](Warp* it) { return it->product_groups >= awaited; });
  warp.answer_wait(in, is_over);
  if (!is_over) return;

  const Agent agent = kFirstCopier + 1 + 8 * group;  // between those of the mbarriers
  bool has_landed = false;
  for (auto member = first; member != last; ++member) {
    std::deque<Transfer>& reads = (*member)->product_reads;
    for (; !reads.empty() && reads.front().group < awaited; reads.pop_front()) {
      block.shared.land_read(reads.front().access(kAsync | kCollective), agent);
      has_landed = true;
    }
  }
  if (has_landed) block.ordering.release_copies(agent, block.finished_products[group]);
  block.ordering.acquire(warp.index, Ordering::kWholeWarp, block.finished_products[group]);

  auto& products = warp.products;
  while (!products.empty() && products.front().second < awaited) products.pop_front();
  for (Reg reg = kReservedRows; reg < warp.undefined.size(); ++reg) {
    if (!warp.undefined[reg] || !is_in_flight(warp.origin[reg])) continue;
    const auto writes_it = [&](auto product) {
      return (product.first | kInFlight) == warp.origin[reg];
    };
    if (std::none_of(products.begin(), products.end(), writes_it)) warp.undefined[reg] = 0;
  }
}

// Each 8 rows of A or columns of B give two registers.
Registers load_operand(Lowering& to, Reg descriptor, Reg first, uint32_t tiles, uint32_t how) {
  Instruction load = tile_load(to, how & kTransposed);
  load.space = Space::Shared, load.access = kAsync | kCollective;
  load.src[0] = to.apply(fast<row_address>(), {descriptor, read_special_register(to, "%laneid"),
                                               first, to.constant(how)});
  for (uint32_t index = 0; index < 2 * tiles; ++index)
    load.dst[index] = to.temporary(RegKind::Narrow);
  to.emit(load);
  return {load.dst, load.dst + 2 * tiles};
}

Reg pass_sum(Lowering& to, Handler run, Reg from, Reg into, Reg keeps = kZero) {
  Instruction step = to.step(run);
  step.src[4] = keeps, step.src[5] = from, step.dst[0] = into;
  to.emit(step);
  return into;
}

uint32_t take_columns(Lowering& to, uint32_t& depth) {
  for (const std::string_view word : to.statement.modifiers) {
    uint32_t columns = 0;
    if (word.substr(0, 4) != "m64n") continue;
    const char* const rest = std::from_chars(word.begin() + 4, word.end(), columns).ptr;
    if (rest != word.end() && *rest == 'k') std::from_chars(rest + 1, word.end(), depth);
    if (columns % 8 == 0 && columns - 8 <= 248) return to.need(word), columns;
  }
  to.unsupported();
}

void lower_multiplication(Lowering& to) {
  MatrixProduct product{16, 8};
  const uint32_t columns = take_columns(to, product.depth);
  product.c = product.d = to.take_type({Type::F16, Type::F32, Type::S32});
  take_factor_types(to, product);
  product.is_wgmma = true;
  if (product.slabs() != 2) to.unsupported();
  to.builder.linker.program.listing->habits.reads_asynchronously = true;
  to.converge();
  const Instruction multiply = product_step(to, product);
  to.emit(to.step(start_product));

  const bool has_a = to.operand(1).kind == Operand::Vector;
  const Reg keeps = to.read(3, Type::Pred);
  size_t next = 4;
  bool negates = false;
  for (int side = 0; side < 2 && product.d != Type::S32; ++side) negates ^= to.integer(next++) != 1;
  const bool may_transpose = bytes_of(product.a) == 2;
  const uint32_t how_a = may_transpose && !has_a && to.integer(next++) ? kTransposed : kPlainA;
  const uint32_t how_b = kOfB | (may_transpose && to.integer(next++) ? kTransposed : kPlainA);

  const auto held = [&](Reg reg) {
    if (reg) to.builder.linker.program.held_registers.emplace(reg, multiply.site);
    return reg;
  };
  Registers a;
  if (has_a) {
    for (const Operand& element : to.elements(1, 4)) a.push_back(held(to.read(element, Type::B32)));
  } else {
    const Reg first = to.apply(lanewise<first_tile_of>(), {read_special_register(to, "%warpid")});
    a = load_operand(to, to.read(1, Type::B64), first, 2, how_a);
  }
  const uint32_t signs = bytes_of(product.a) == 1 ? 0x80808080
                         : may_transpose          ? 0x80008000
                                                  : 1u << 31;
  for (Reg& reg : a) {
    if (negates) reg = to.apply(lanewise<flipped>(Flow::SameBit), {reg, to.constant(signs)});
  }

  const uint32_t per_tile = product.sum_registers(product.d), tiles = columns / kTileRows;
  const std::vector<Operand> sums = to.elements(0, tiles * per_tile);
  for (uint32_t first = 0; first < tiles; first += 2) {
    product.columns = std::min(tiles - first, 2u) * kTileRows;
    const Registers b = load_operand(to, to.read(2, Type::B64), to.constant(first),
                                     product.columns / kTileRows, how_b);
    Registers targets, c;
    for (uint32_t index = 0; index < product.sum_registers(product.d); ++index) {
      targets.push_back(held(to.target(sums[first * per_tile + index], RegKind::Narrow)));
      c.push_back(pass_sum(to, vectorised<take_sum>(), targets.back(),
                           to.temporary(RegKind::Narrow), keeps));
    }
    const Registers d = emit_product(to, product, multiply, a, b, c);
    for (size_t index = 0; index < d.size(); ++index)
      pass_sum(to, give_sum, d[index], targets[index]);
  }
}

void lower_wgmma(Lowering& to) {
  enum { kMultiply, kFence, kCommit, kWait };
  const int action = to.need_one({"mma_async", "fence", "commit_group", "wait_group"});
  for (const char* modifier : {"sync", "aligned"}) to.need(modifier);
  if (action == kMultiply) return lower_multiplication(to);
  to.converge();
  if (action == kCommit) to.emit(to.step(commit_products));
  if (action != kWait) return;
  Instruction wait = to.step(test_products);
  wait.immediate = std::min<uint64_t>(to.integer(0), INT32_MAX);
  emit_wait(to, wait);
}

}  // namespace

Opcodes wgmma_opcodes() { return {{"wgmma", lower_wgmma}}; }

}  // namespace kernelproof::sim::ptx
