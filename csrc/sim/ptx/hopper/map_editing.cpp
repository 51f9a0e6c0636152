// tensormap: a kernel's own changes to a tensor map, as plain stores and loads.
#include "sim/ptx/isa/isa.h"
#include "sim/ptx/isa/lanewise.h"
#include "sim/ptx/isa/transfer.h"
#include "sim/ptx/tensor_map.h"

namespace kernelproof::sim::ptx {
namespace {

void lower_replacement(Lowering& to) {
  struct Field {
    uint32_t offset;
    Type type;
    uint32_t count;
  };
  constexpr Field kFields[] = {{offsetof(TensorMap, address), Type::B64, 0},
                               {offsetof(TensorMap, strides), Type::B64, 4},
                               {offsetof(TensorMap, sizes), Type::B32, 5},
                               {offsetof(TensorMap, box), Type::B32, 5},
                               {offsetof(TensorMap, steps), Type::B32, 5},
                               {offsetof(TensorMap, last_axis), Type::B8, 0},
                               {offsetof(TensorMap, element), Type::B8, 0},
                               {offsetof(TensorMap, interleave), Type::B8, 0},
                               {offsetof(TensorMap, swizzle), Type::B8, 0},
                               {offsetof(TensorMap, fills_with_nan), Type::B8, 0}};
  const Field field = kFields[to.need_one({"global_address", "global_stride", "global_dim",
                                           "box_dim", "element_stride", "rank", "elemtype",
                                           "interleave_layout", "swizzle_mode", "fill_mode"})];
  to.need("tile"), to.need("b1024");
  const Type given = to.take_type({field.type == Type::B64 ? Type::B64 : Type::B32});
  const uint64_t axis = field.count ? to.integer(1) : 0;
  if (field.count && axis >= field.count) to.malformed("there is no such axis");
  Instruction store = memory_step(to, field.type, 1, true);
  to.address(store, to.operand(0), to.take_space());
  store.immediate += field.offset + axis * bytes_of(field.type);
  store.src[1] = to.read(field.count ? 2 : 1, given);
  to.emit(store);
}

uint64_t own_word(uint64_t address, uint32_t lane) { return address + 4 * lane; }

// The warp copies the map together, a word for each lane.
void lower_publication(Lowering& to) {
  for (const char* word :
       {"global", "shared::cta", "tensormap::generic", "release", "sync", "aligned"}) {
    to.need(word);
  }
  const FenceScope scope =
      to.need_one({"cta", "cluster", "gpu", "sys"}) ? kDeviceScope : kBlockScope;
  if (to.integer(2) != TensorMap::kBytes) to.malformed("the size must be 128");
  emit_warp_barrier(to);
  Instruction load = memory_step(to, Type::B32, 1, false),
              store = memory_step(to, Type::B32, 1, true);
  load.space = Space::Shared, store.space = Space::Global;
  load.access = store.access = kCollective;
  for (Instruction* end : {&store, &load}) {
    const Reg start = read_address(to, to.operand(end == &load), end->space);
    end->src[0] = to.apply(lanewise<own_word>(), {start, read_special_register(to, "%laneid")});
  }
  store.src[1] = load.dst[0] = to.temporary(RegKind::Narrow);
  to.emit(load), to.emit(store);
  emit_fence(to, scope, Fence::Release);
}

void lower_tensormap(Lowering& to) {
  to.need_one({"replace", "cp_fenceproxy"}) ? lower_publication(to) : lower_replacement(to);
}

}  // namespace

Opcodes tensor_map_opcodes() { return {{"tensormap", lower_tensormap}}; }

}  // namespace kernelproof::sim::ptx
