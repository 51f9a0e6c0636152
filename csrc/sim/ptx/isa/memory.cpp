// Loads, stores, fences and cache control.
#include "sim/ptx/isa/isa.h"
#include "sim/ptx/isa/transfer.h"

namespace kernelproof::sim::ptx {
namespace {

template <class T>
void broadcast(Warp& warp, Reg reg, const uint8_t* bytes, Mask lanes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  Stored<T>* out = warp.values<Stored<T>>(lanes == kAllLanes ? reg : kScratch);
  for (int lane = 0; lane < kWarpSize; ++lane) out[lane] = value;
  if (lanes != kAllLanes) commit(warp, reg, kKindOf<T>, lanes);
}

// Of the lanes that store copies of one result to one place, the first speaks for all.
__attribute__((noinline)) void unify_replicas(const Access& access, int bits, Payload& payload) {
  for (int lane : EachLane(access.lanes)) {
    const int first = lane & ~bits;
    if (first == lane || !(access.lanes >> first & 1)) continue;
    if (access.address[first] != access.address[lane]) continue;
    copy_element(payload.bytes + lane * access.size, payload.bytes + first * access.size,
                 access.size);
  }
}

// A vector of `count` elements of type T, in dst[0 to count) or src[1 to count].
template <class T, int count>
struct Vector {
  static constexpr uint32_t kBytes = sizeof(T) * count;

  // The fields of a struct parameter are read through a register that is the same in every lane.
  static bool load_one_parameter(Warp& warp, const Instruction& in, Mask lanes) {
    const std::vector<uint8_t>& parameters = warp.block.arguments.parameters;
    if (warp.kind(in.src[0]) != RegKind::Wide || warp.undefined[in.src[0]] & lanes) return false;
    const uint64_t* bases = warp.values<uint64_t>(in.src[0]);
    const uint64_t base = bases[first_lane(lanes)], address = uint32_t(base + in.immediate);
    uint64_t differing = address % kBytes;
#pragma GCC unroll 8
    for (int lane = 0; lane < kWarpSize; ++lane) differing |= bases[lane] ^ base;
    if (differing || address + kBytes > parameters.size()) return false;
    for (int index = 0; index < count; ++index) {
      broadcast<T>(warp, in.dst[index], &parameters[address + index * sizeof(T)], lanes);
      warp.undefined[in.dst[index]] &= ~lanes;
    }
    return true;
  }

  static void load(Warp& warp, const Instruction& in, Mask lanes) {
    if (in.space == Space::Param && load_one_parameter(warp, in, lanes)) return;
    const Addresses addresses(warp, in, lanes);
    const Access access = warp.access(in, addresses.lanes, addresses.of, kBytes);
    Payload payload;
    if (addresses.lanes != lanes) std::memset(payload.bytes, 0, kBytes * kWarpSize);
    load_from(warp, in.space, access, payload);

    const T* elements = reinterpret_cast<const T*>(payload.bytes);
    alignas(32) Stored<T> spare[count][kWarpSize];
    Stored<T>* columns[count];
    for (int index = 0; index < count; ++index) {
      columns[index] = lanes == kAllLanes ? warp.values<Stored<T>>(in.dst[index]) : spare[index];
    }
#pragma GCC ivdep
    for (int lane = 0; lane < kWarpSize; ++lane) {
#pragma GCC unroll 4
      for (int index = 0; index < count; ++index)
        columns[index][lane] = elements[lane * count + index];
    }
    for (int index = 0; index < count; ++index) {
      const Reg reg = in.dst[index];
      if (lanes != kAllLanes) blend(warp.values<Stored<T>>(reg), spare[index], lanes);
      warp.undefined[reg] &= ~lanes;
    }
    if (payload.undefined) receive_undefined(warp, in, access, count, payload);
  }

  static void store(Warp& warp, const Instruction& in, Mask lanes) {
    const Addresses addresses(warp, in, lanes);
    const Access access = warp.access(in, addresses.lanes, addresses.of, kBytes);
    Payload payload;
    T* elements = reinterpret_cast<T*>(payload.bytes);
    const Stored<T>* columns[count];
    Mask undefined = 0;
    for (int index = 0; index < count; ++index) {
      columns[index] = warp.values<Stored<T>>(in.src[index + 1]);
      undefined |= warp.undefined[in.src[index + 1]];
    }
#pragma GCC ivdep
    for (int lane = 0; lane < kWarpSize; ++lane) {
#pragma GCC unroll 4
      for (int index = 0; index < count; ++index)
        elements[lane * count + index] = columns[index][lane];
    }
    if (undefined & lanes) send_undefined(warp, in, access, count, payload);
    if (in.replicas) unify_replicas(access, in.replicas, payload);
    store_to(warp, in.space, access, payload);
  }

  static Handler handler(bool stores) {
    if constexpr (sizeof(T) >= 4) return stores ? vectorised<store>() : vectorised<load>();
    return stores ? store : load;
  }
};

template <class T>
Handler handler_for(uint32_t count, bool stores) {
  if (count == 1) return Vector<T, 1>::handler(stores);
  if (count == 2) return Vector<T, 2>::handler(stores);
  if constexpr (sizeof(T) < 8) return Vector<T, 4>::handler(stores);
  return nullptr;
}

// A kernel parameter at a known place: the same for all lanes, and checked while compiling.
template <class T>
void load_known_parameter(Warp& warp, const Instruction& in, Mask lanes) {
  broadcast<T>(warp, in.dst[0], &warp.block.arguments.parameters[in.immediate], lanes);
}

bool is_known_parameter(Lowering& to, const Instruction& load, uint32_t bytes) {
  const uint64_t offset = load.immediate, size = to.builder.linker.program.parameter_bytes;
  return load.space == Space::Param && load.src[0] == kZero && offset % bytes == 0 &&
         offset < size && bytes <= size - offset;
}

Reg emit_known_parameter(Lowering& to, Type type, int64_t offset) {
  const uint32_t bytes = bytes_of(type);
  const Handler run = bytes == 1   ? load_known_parameter<uint8_t>
                      : bytes == 2 ? load_known_parameter<uint16_t>
                      : bytes == 4 ? vectorised<load_known_parameter<uint32_t>>()
                                   : vectorised<load_known_parameter<uint64_t>>();
  const Reg value = to.apply({run, kind_of(type)}, {});
  to.builder.block().code.back().immediate = offset;
  return value;
}

// What ld and st share. Operands after the second can only be a cache policy.
Instruction begin_access(Lowering& to, MemoryOrder order, Type& type, uint32_t& count,
                         bool stores) {
  const bool is_volatile = to.take("volatile"), strong = order.is_given() || is_volatile;
  const bool is_uncached = to.choose({"cg", "cv"}) >= 0 && !stores;
  if (!strong) to.take("weak");
  const Space space = to.take_space();
  if (take_cache_hints(to)) to.read(2, Type::B64);
  count = 1 << (to.choose({"v2", "v4"}) + 1);
  type = to.take_type();
  Instruction access = memory_step(to, type, count, stores);
  to.address(access, to.operand(stores ? 0 : 1), space);
  access.is_volatile = is_volatile;
  if (is_uncached) access.access = kUncached;
  if (strong) access.access = stores ? kStrong : kStrong | kObserves;
  if (access.space == Space::Const) access.access = kConstant;
  to.builder.block().polls |= strong && !stores;
  return access;
}

void lower_load(Lowering& to) {
  Type type;
  uint32_t count;
  const bool is_cached_for_good = to.take("nc") && !to.take("L1::no_allocate");
  const MemoryOrder order(to);
  Instruction load = begin_access(to, order, type, count, false);
  to.builder.linker.program.listing->sites[load.site].is_cached_for_good =
      is_cached_for_good && load.access == kPlain;
  const bool known = is_known_parameter(to, load, bytes_of(type) * count);
  if (!known) {
    for (uint32_t index = 0; index < count; ++index) load.dst[index] = to.temporary(kind_of(type));
    order.emit(to, load);
  }
  const std::vector<Operand> elements = to.elements(0, count);
  for (uint32_t index = 0; index < count; ++index) {
    Reg value = known ? emit_known_parameter(to, type, load.immediate + index * bytes_of(type))
                      : load.dst[index];
    if (is_signed(type) && bytes_of(type) < 4) value = resize(to, value, type, Type::S32);
    to.write(elements[index], type, value);
  }
}

void lower_store(Lowering& to) {
  if (to.take("async")) return lower_async_store(to);
  Type type;
  uint32_t count;
  const MemoryOrder order(to);
  Instruction store = begin_access(to, order, type, count, true);
  const std::vector<Operand> elements = to.elements(1, count);
  for (uint32_t index = 0; index < count; ++index)
    store.src[index + 1] = to.read(elements[index], type);
  order.emit(to, store);
}

void fence_proxy(Warp& warp, const Instruction&, Mask lanes) {
  warp.block.ordering.proxy_fence(warp.index, warp.to_order(lanes));
}

// Only stores to shared memory are checked against a proxy, and tensor maps are never cached.
void lower_proxy_fence(Lowering& to) {
  if (to.need_one({"async", "tensormap::generic"}) == 0) {
    return to.take_space() == Space::Global ? void() : to.emit(to.step(fence_proxy));
  }
  to.need_one({"cta", "cluster", "gpu", "sys"});
  if (to.need_one({"release", "acquire"})) to.integer(1);
}

void lower_fence(Lowering& to) {
  if (to.take("proxy")) return lower_proxy_fence(to);
  if (to.take("mbarrier_init"))
    return to.need("release"), to.need("cluster");  // see arrive_in_cluster
  const int order = to.choose({"acquire", "release", "acq_rel", "sc"});
  const std::optional<FenceScope> scope = take_scope(to);
  if (!scope) to.unsupported();
  emit_fence(to, *scope, order == 0 ? Fence::Acquire : order == 1 ? Fence::Release : Fence::Both);
}

// There are no caches to warm, and a prefetch cannot fault.
void lower_prefetch(Lowering& to) {
  take_cache_hints(to);
  to.choose({"L1", "L2", "tensormap"});
  Instruction unused;
  to.address(unused, to.operand(0), to.take_space());
}

void lower_createpolicy(Lowering& to) {
  to.need("fractional");
  for (int level = 0; level < 2; ++level) {
    to.choose({"L2::evict_last", "L2::evict_normal", "L2::evict_first", "L2::evict_unchanged"});
  }
  if (to.operand_count() > 1) to.read(1, Type::F32);
  to.result(to.take_type({Type::B64}), to.constant(0, RegKind::Wide));
}

}  // namespace

Instruction memory_step(Lowering& to, Type type, uint32_t count, bool stores) {
  const uint32_t bytes = bytes_of(type);
  const Handler run = bytes == 1   ? handler_for<uint8_t>(count, stores)
                      : bytes == 2 ? handler_for<uint16_t>(count, stores)
                      : bytes == 4 ? handler_for<uint32_t>(count, stores)
                                   : handler_for<uint64_t>(count, stores);
  if (!run || type == Type::Pred) to.unsupported();
  Instruction step = to.step(run);
  step.is_store = stores;
  return step;
}

Reg load_parameter(Lowering& to, const Operand& parameter, Type type) {
  Instruction load = memory_step(to, type, 1, false);
  to.address(load, {Operand::Address, parameter.name}, Space::Param);
  load.dst[0] = to.temporary(kind_of(type));
  to.emit(load);
  return load.dst[0];
}

void store_parameter(Lowering& to, const Operand& parameter, Type type, Reg value) {
  Instruction store = memory_step(to, type, 1, true);
  to.address(store, {Operand::Address, parameter.name}, Space::Param);
  store.src[1] = value;
  to.emit(store);
}

Opcodes memory_opcodes() {
  return {{"ld", lower_load},
          {"ldu", lower_load},
          {"st", lower_store},
          {"membar", lower_fence},
          {"fence", lower_fence},
          {"prefetch", lower_prefetch},
          {"prefetchu", lower_prefetch},
          {"createpolicy", lower_createpolicy}};
}

}  // namespace kernelproof::sim::ptx
