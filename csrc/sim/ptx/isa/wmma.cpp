// wmma. Its fragments are opaque to programs; here they are laid out as those of mma are.
#include "sim/machine/text.h"
#include "sim/ptx/isa/fragments.h"
#include "sim/ptx/isa/isa.h"
#include "sim/ptx/isa/transfer.h"

namespace kernelproof::sim::ptx {
namespace {

constexpr uint32_t kHalfOperandRegisters = 8;  // whatever the shape: the smaller ones repeat
constexpr uint32_t kMatrixAlignment = 16;

MatrixProduct take_shape(Lowering& to) {
  constexpr MatrixProduct kShapes[] = {
      {16, 16, 16}, {32, 8, 16}, {8, 32, 16}, {16, 16, 8}, {8, 8, 4}};
  return kShapes[to.need_one({"m16n16k16", "m32n8k16", "m8n32k16", "m16n16k8", "m8n8k4"})];
}

// A matrix as lines that groups of lanes hold: rows, or for B columns.
struct Fragment {
  uint32_t lines, length;
  Type type;
  uint32_t run;      // how many neighbouring elements of a line a lane holds
  bool lines_first;  // the order of the tiles

  uint32_t per_register() const { return std::max(4 / bytes_of(type), 1u); }
  uint32_t registers() const { return lines * length / kWarpSize / per_register(); }

  // The line and the place in it of lane 0's element `index`.
  std::pair<uint32_t, uint32_t> locate(uint32_t index) const {
    const uint32_t tile = index / run, down = lines / kTileRows;
    const uint32_t across = length / (run * kGroupLanes);
    return {(lines_first ? tile % down : tile / across) * kTileRows,
            (lines_first ? tile / down : tile % across) * run * kGroupLanes + index % run};
  }
};

uint32_t group_of(uint32_t lane) { return lane / kGroupLanes; }
uint32_t place_of(uint32_t lane, uint32_t run) { return lane % kGroupLanes * run; }
uint64_t advance(uint64_t address, uint32_t steps, uint32_t more, int32_t bytes) {
  return address + int64_t{steps + more} * bytes;
}
uint32_t times(uint32_t a, uint32_t b) { return a * b; }

// src[0] + immediate is the matrix, and src[1] its stride in bytes. The lanes wait for each other.
void begin_transfer(Warp& warp, const Instruction& in, Mask lanes) {
  if (!has_whole_warp(warp, in, lanes)) return;
  warp.block.ordering.sync_lanes(warp.index, Ordering::kWholeWarp);
  const uint64_t address = warp.value(in.src[0], 0) + in.immediate;
  if ((address | warp.value(in.src[1], 0)) % kMatrixAlignment == 0) return;
  warp.block.context.report(FindingKind::Misaligned, in.site, warp.first_thread, address,
                            text({"a matrix, or its stride of ", warp.value(in.src[1], 0),
                                  " bytes, is not aligned to ", kMatrixAlignment, " bytes"}));
}

// Where each lane's elements are in memory.
class MatrixInMemory {
 public:
  MatrixInMemory(Lowering& to, const Fragment& fragment, bool along_lines, size_t operand)
      : to_(to), fragment_(fragment), check_(to.step(begin_transfer)) {
    to.address(check_, to.operand(operand), to.take_space());
    const Reg size = to.constant(bytes_of(fragment.type));
    const Reg stride = to.operand_count() > 2
                           ? to.read(2, Type::U32)
                           : to.constant(along_lines ? fragment.length : fragment.lines);
    check_.src[1] = to.apply(lanewise<times>(), {stride, size});
    to.emit(check_);

    const Reg lane = read_special_register(to, "%laneid");
    line_ = to.apply(lanewise<group_of>(), {lane});
    place_ = to.apply(lanewise<place_of>(), {lane, to.constant(fragment.run)});
    line_bytes_ = along_lines ? check_.src[1] : size;
    place_bytes_ = along_lines ? size : check_.src[1];
    base_ = check_.src[0];
    if (to.kind(base_) == RegKind::Narrow) base_ = resize(to, base_, Type::U32, Type::U64);
  }

  Instruction access(uint32_t element, Type type, uint32_t count, bool stores) {
    const auto [line, place] = fragment_.locate(element);
    const Op op = fast<advance>();
    const Reg start = to_.apply(op, {base_, line_, to_.constant(line), line_bytes_});
    Instruction step = memory_step(to_, type, count, stores);
    step.src[0] = to_.apply(op, {start, place_, to_.constant(place), place_bytes_});
    step.immediate = check_.immediate;
    step.space = check_.space;
    step.access = kCollective;
    return step;
  }

 private:
  Lowering& to_;
  const Fragment fragment_;
  Instruction check_;
  Reg base_, line_, place_, line_bytes_, place_bytes_;
};

void lower_transfer(Lowering& to, bool stores) {
  enum { kA, kB, kSum };
  const int role = stores ? (to.need("d"), int{kSum}) : to.need_one({"a", "b", "c"});
  const bool along_lines = to.need_one({"row", "col"}) == (role == kB);
  const MatrixProduct shape = take_shape(to);
  const Type type =
      role == kSum
          ? to.take_type({Type::F16, Type::F32, Type::F64, Type::S32})
          : to.take_type({Type::F16, Type::BF16, Type::TF32, Type::F64, Type::S8, Type::U8});
  const Fragment fragment{role == kB ? shape.columns : shape.rows,
                          role == kSum ? shape.columns : shape.depth, type,
                          role == kSum ? 2 : std::max(4 / bytes_of(type), 1u), role != kB};
  if (fragment.length < fragment.run * kGroupLanes) to.unsupported();
  const uint32_t distinct = fragment.registers(), packed = fragment.per_register();
  const std::vector<Operand> registers =
      to.elements(stores, role != kSum && type == Type::F16 ? kHalfOperandRegisters : distinct);

  // Neighbours in a register move together if they are neighbours in memory.
  const Type whole = type == Type::F64 ? Type::B64 : Type::B32;
  const uint32_t pieces = along_lines ? 1 : packed, piece_bytes = bytes_of(whole) / pieces;
  const Type piece_type = pieces == 1 ? whole : type;
  MatrixInMemory matrix(to, fragment, along_lines, !stores);
  Registers loaded;
  for (uint32_t index = 0; index < distinct; ++index) {
    const Reg source = stores ? to.read(registers[index], whole) : kZero;
    Registers parts;
    for (uint32_t piece = 0; piece < pieces; ++piece) {
      Instruction step = matrix.access(index * packed + piece, piece_type, 1, stores);
      if (stores) {
        step.src[1] = pieces == 1 ? source : unpack(to, source, piece, piece_bytes);
      } else {
        parts.push_back(step.dst[0] = to.temporary(kind_of(whole)));
      }
      to.emit(step);
    }
    if (!stores) loaded.push_back(pack(to, parts, piece_bytes));
  }
  for (size_t index = 0; !stores && index < registers.size(); ++index) {
    to.write(registers[index], whole,
             to.apply(copy_of(kind_of(whole)), {loaded[index % distinct]}));
  }
}

void lower_multiply_fragments(Lowering& to) {
  for (int operand = 0; operand < 2; ++operand) to.need_one({"row", "col"});
  MatrixProduct product = take_shape(to);
  product.d = to.take_type();
  const Type second = to.take_type();
  // With fragments of f16, only the types of D and C are written.
  const bool of_halves = second == Type::F16 || second == Type::F32;
  product.a = of_halves ? Type::F16 : second;
  product.b = of_halves ? Type::F16 : to.take_type();
  product.c = of_halves ? second : to.take_type();
  const auto registers = [&](uint32_t lines) {
    return of_halves ? kHalfOperandRegisters : lines / kTileRows * product.slabs();
  };
  lower_product(to, product, registers(product.rows), registers(product.columns));
}

}  // namespace

void lower_wmma(Lowering& to) {
  to.need("sync");
  to.need("aligned");
  to.converge();
  const int action = to.need_one({"load", "store", "mma"});
  action == 2 ? lower_multiply_fragments(to) : lower_transfer(to, action == 1);
}

}  // namespace kernelproof::sim::ptx
