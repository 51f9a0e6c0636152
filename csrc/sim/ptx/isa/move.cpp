// Moves, packing, address conversion and the special registers.
#include "sim/ptx/isa/isa.h"
#include "sim/ptx/isa/lanewise.h"

namespace kernelproof::sim::ptx {
namespace {

// clang-format off
template <class T> T same(T a) { return a; }
uint32_t join_bytes(uint8_t low, uint8_t high) { return high << 8 | low; }
uint32_t join_halves(uint32_t low, uint32_t high) { return high << 16 | (low & 0xFFFF); }
uint64_t join_words(uint32_t low, uint32_t high) { return uint64_t{high} << 32 | low; }
uint32_t field_of(uint32_t whole, uint32_t shift, uint32_t mask) { return whole >> (shift & 31) & mask; }
uint32_t low_half(uint32_t whole) { return whole & 0xFFFF; }
uint32_t high_half(uint32_t whole) { return whole >> 16; }
uint32_t low_word(uint64_t whole) { return whole; }
uint32_t high_word(uint64_t whole) { return whole >> 32; }
bool lies_in(uint64_t address, uint32_t space) { return space_at(address) == Space(space); }
// clang-format on

void copy_predicate(Warp& warp, const Instruction& in, Mask lanes) {
  warp.predicate(in.dst[0]) =
      (warp.predicate(in.dst[0]) & ~lanes) | (warp.predicate(in.src[0]) & lanes);
}

// Time only has to move forward, so that a loop which waits for it ends.
void read_clock(Warp& warp, const Instruction& in, Mask lanes) {
  const uint64_t ticks = warp.block.executed + warp.block.context.skipped_ticks();
  for (int lane : EachLane(lanes)) warp.values<uint64_t>(in.dst[0])[lane] = ticks;
}

void lower_mov(Lowering& to) {
  const Type type = to.take_type();
  const Operand &destination = to.operand(0), &source = to.operand(1);
  const size_t count = std::max(destination.elements.size(), source.elements.size());
  if (count < 2) return to.result(type, to.read(source, type));

  const uint32_t part_bytes = bytes_of(type) / count;
  if ((count != 2 && count != 4) || !part_bytes) to.malformed("the vector does not fill the type");
  const Type part_type = part_bytes == 4 ? Type::B32 : Type::B16;
  std::vector<Reg> parts;
  if (source.kind == Operand::Vector) {
    for (const Operand& element : to.elements(1, count))
      parts.push_back(to.read(element, part_type));
    return to.result(type, pack(to, parts, part_bytes));
  }
  // Only in an odd case could an element be the source itself, and be overwritten too early.
  Reg whole = to.read(source, type);
  const std::vector<Operand> elements = to.elements(0, count);
  for (const Operand& element : elements) {
    if (element.name == source.name) whole = to.apply(copy_of(to.kind(whole)), {whole});
  }
  for (size_t index = 0; index < count; ++index) {
    if (elements[index].name == "_") continue;
    to.write(elements[index], part_type, unpack(to, whole, index, part_bytes));
  }
}

void lower_cvta(Lowering& to) {
  const bool leaves_generic = to.take("to");
  const Space space = to.take_space();
  const Type type = to.take_type({Type::U64});
  if (space == Space::Generic) to.unsupported();
  const Reg address = to.read(1, type);
  const uint64_t window = window_of(space);
  if (!window) return to.result(type, address);
  const Reg offset = to.constant(leaves_generic ? -window : window, RegKind::Wide);
  to.result(type, to.apply(add_integers(RegKind::Wide), {address, offset}));
}

void lower_isspacep(Lowering& to) {
  const Space space = to.take_space();
  if (space == Space::Generic || space == Space::Const) to.unsupported();
  to.result(Type::Pred,
            to.apply(lanewise<lies_in>(), {to.read(1, Type::U64), to.constant(uint32_t(space))}));
}

bool is_several(uint32_t count) { return count > 1; }

constexpr std::pair<std::string_view, Special> kSpecialRegisters[] = {
    {"%tid.x", Special::ThreadX},
    {"%tid.y", Special::ThreadY},
    {"%tid.z", Special::ThreadZ},
    {"%ntid.x", Special::BlockSizeX},
    {"%ntid.y", Special::BlockSizeY},
    {"%ntid.z", Special::BlockSizeZ},
    {"%ctaid.x", Special::BlockX},
    {"%ctaid.y", Special::BlockY},
    {"%ctaid.z", Special::BlockZ},
    {"%nctaid.x", Special::GridSizeX},
    {"%nctaid.y", Special::GridSizeY},
    {"%nctaid.z", Special::GridSizeZ},
    {"%smid", Special::Multiprocessor},
    {"%nsmid", Special::Multiprocessors},
    {"%clusterid.x", Special::ClusterX},
    {"%clusterid.y", Special::ClusterY},
    {"%clusterid.z", Special::ClusterZ},
    {"%cluster_ctaid.x", Special::InClusterX},
    {"%cluster_ctaid.y", Special::InClusterY},
    {"%cluster_ctaid.z", Special::InClusterZ},
    {"%nclusterid.x", Special::ClustersX},
    {"%nclusterid.y", Special::ClustersY},
    {"%nclusterid.z", Special::ClustersZ},
    {"%cluster_nctaid.x", Special::ClusterSizeX},
    {"%cluster_nctaid.y", Special::ClusterSizeY},
    {"%cluster_nctaid.z", Special::ClusterSizeZ},
    {"%cluster_ctarank", Special::Rank},
    {"%cluster_nctarank", Special::Ranks},
    {"%laneid", Special::Lane},
    {"%warpid", Special::WarpIndex},
    {"%nwarpid", Special::MaxWarps},
    {"%lanemask_eq", Special::LanesEq},
    {"%lanemask_lt", Special::LanesLt},
    {"%lanemask_le", Special::LanesLe},
    {"%lanemask_gt", Special::LanesGt},
    {"%lanemask_ge", Special::LanesGe},
    {"%dynamic_smem_size", Special::DynamicSharedBytes},
    {"%total_smem_size", Special::TotalSharedBytes},
    {"%envreg1", Special::WorkspaceHigh},
    {"%envreg2", Special::WorkspaceLow},
};

}  // namespace

Op clock_reading() { return {read_clock, RegKind::Wide}; }

Op copy_of(RegKind kind) {
  if (kind == RegKind::Predicate) return {copy_predicate, kind};
  return by_kind(kind, [](auto t) { return fast<same<decltype(t)>>(Flow::SameBit); });
}

Reg pack(Lowering& to, const std::vector<Reg>& parts, uint32_t part_bytes) {
  if (parts.size() == 1) return parts[0];
  const Op join = part_bytes == 1   ? lanewise<join_bytes>(Flow::MovesTwo)
                  : part_bytes == 2 ? fast<join_halves>(Flow::MovesTwo)
                                    : fast<join_words>(Flow::MovesTwo);
  std::vector<Reg> pairs;
  for (size_t index = 0; index < parts.size(); index += 2) {
    pairs.push_back(to.apply(join, {parts[index], parts[index + 1]}));
  }
  return pack(to, pairs, 2 * part_bytes);
}

Reg unpack(Lowering& to, Reg whole, uint32_t index, uint32_t part_bytes) {
  const uint32_t byte = index * part_bytes;
  if (to.kind(whole) == RegKind::Wide) {
    whole = to.apply(byte < 4 ? fast<low_word>(Flow::MovesOne) : fast<high_word>(Flow::MovesOne),
                     {whole});
  }
  if (part_bytes == 4) return whole;
  if (part_bytes == 2) {
    return to.apply(byte % 4 ? fast<high_half>(Flow::MovesOne) : fast<low_half>(Flow::MovesOne),
                    {whole});
  }
  return to.apply(lanewise<field_of>(Flow::MovesOne),
                  {whole, to.constant(byte % 4 * 8), to.constant(0xFF)});
}

Reg read_special_register(Lowering& to, std::string_view name) {
  Linker& linker = to.builder.linker;
  for (const auto& [known, source] : kSpecialRegisters) {
    if (name == known) return linker.preset(RegKind::Narrow, source, 0);
  }
  if (name == "%reserved_smem_offset_1") return to.constant(linker.reserved_shared_memory());
  if (name == "%is_explicit_cluster") {
    return to.apply(lanewise<is_several>(), {read_special_register(to, "%cluster_nctarank")});
  }
  if (name == "WARP_SZ") return to.constant(kWarpSize);
  if (name == "%gridid") return linker.preset(RegKind::Wide, Special::LaunchNumber, 0);
  if (name == "%clock" || name == "%clock64" || name == "%globaltimer") {
    return to.apply(clock_reading(), {});
  }
  return kZero;
}

Opcodes move_opcodes() {
  return {{"mov", lower_mov}, {"cvta", lower_cvta}, {"isspacep", lower_isspacep}};
}

}  // namespace kernelproof::sim::ptx
