// atom and red.
#include "sim/machine/float_math.h"
#include "sim/ptx/isa/isa.h"
#include "sim/ptx/isa/transfer.h"

namespace kernelproof::sim::ptx {
namespace {

enum AtomicOperation { kAdd, kMin, kMax, kAnd, kOr, kXor, kInc, kDec, kSwap, kCompareAndSwap };

// Instruction::mode holds the operation and the type.
AtomicOperation operation_of(const Instruction& in) { return AtomicOperation(in.mode / 20); }
Type type_of(const Instruction& in) { return Type(in.mode % 20); }
static_assert(std::size(kTypeNames) == 20);

AtomicUpdate::Kind update_of(AtomicOperation operation) {
  if (operation == kMin || operation == kMax) return AtomicUpdate::Extreme;
  if (operation == kCompareAndSwap) return AtomicUpdate::Compare;
  return operation == kSwap ? AtomicUpdate::Swap : AtomicUpdate::Other;
}

template <class Format>
uint32_t add_halves(uint32_t a, uint32_t b) {
  return Format::narrow(Format::widen(a) + Format::widen(b)) |
         Format::narrow(Format::widen(a >> 16) + Format::widen(b >> 16)) << 16;
}

uint64_t atomic_sum(Type type, bool flushes, uint64_t old, uint64_t value) {
  if (is_integer(type)) return old + value;
  if (is_half(type))
    return is_bfloat(type) ? add_halves<Bfloat>(old, value) : add_halves<Half>(old, value);
  if (type == Type::F64) return bit_cast<uint64_t>(bit_cast<double>(old) + bit_cast<double>(value));
  const float a = bit_cast<float>(uint32_t(old)), b = bit_cast<float>(uint32_t(value));
  return bit_cast<uint32_t>(canonical(flushes ? flushed(flushed(a) + flushed(b)) : a + b));
}

struct Operands {
  const Warp& warp;
  const Instruction& in;
  const Addresses& addresses;
};

uint64_t updated(const Operands& operands, int lane, uint64_t old) {
  const Instruction& in = operands.in;
  const Type type = type_of(in);
  const uint32_t bits = 8 * bytes_of(type);
  const uint64_t value = operands.warp.value(in.src[1], lane) & low_bits(bits);
  const uint64_t bias = uint64_t{is_signed(type)} << (bits - 1);
  // Only the adder in global memory flushes subnormal floats.
  const Space space = in.space == Space::Generic ? space_at(operands.addresses.of[lane]) : in.space;
  switch (operation_of(in)) {
    case kAdd: return atomic_sum(type, space == Space::Global, old, value);
    case kMin: return (old ^ bias) < (value ^ bias) ? old : value;
    case kMax: return (old ^ bias) > (value ^ bias) ? old : value;
    case kAnd: return old & value;
    case kOr: return old | value;
    case kXor: return old ^ value;
    case kInc: return old >= value ? 0 : old + 1;
    case kDec: return old == 0 || old > value ? value : old - 1;
    case kSwap: return value;
    default: return old == value ? operands.warp.value(in.src[2], lane) : old;
  }
}

void apply(const void* opaque, int lane, uint8_t* memory) {
  const Operands& operands = *static_cast<const Operands*>(opaque);
  const uint32_t size = bytes_of(type_of(operands.in));
  uint64_t value = 0;
  std::memcpy(&value, memory, size);
  value = updated(operands, lane, value);
  std::memcpy(memory, &value, size);
}

void run_atomic(Warp& warp, const Instruction& in, Mask lanes) {
  const Addresses addresses(warp, in, lanes);
  const Access access = warp.access(in, addresses.lanes, addresses.of, bytes_of(type_of(in)));
  for (const Reg reg : {in.src[1], in.src[2]}) {
    require_defined(warp, in.site, reg, lanes, "is the operand of an atomic");
  }
  const Operands operands{warp, in, addresses};
  Payload previous;
  update_in(warp, in.space, access, {apply, &operands, update_of(operation_of(in))}, previous);
  if (in.dst[0] == kZero) return;

  for (int lane : EachLane(addresses.lanes)) {
    uint64_t value = 0;
    std::memcpy(&value, previous.bytes + lane * access.size, access.size);
    if (access.size == 8) {
      warp.values<uint64_t>(in.dst[0])[lane] = value;
    } else {
      warp.values<uint32_t>(in.dst[0])[lane] = value;
    }
  }
  warp.undefined[in.dst[0]] &= ~lanes;
  if (previous.undefined) receive_undefined(warp, in, access, 1, previous);
}

void lower_atomic(Lowering& to) {
  const bool returns = to.statement.opcode == "atom";
  const MemoryOrder order(to);
  const int operation =
      to.need_one({"add", "min", "max", "and", "or", "xor", "inc", "dec", "exch", "cas"});
  const Type type = to.take_type();
  if (is_half(type)) to.need("noftz");
  if (bytes_of(type) == 1 || type == Type::TF32 || (!is_integer(type) && operation != kAdd))
    to.unsupported();

  Instruction atomic = to.step(run_atomic);
  atomic.mode = operation * std::size(kTypeNames) + int(type);
  atomic.access = kStrong;
  size_t next = returns;
  to.address(atomic, to.operand(next++), to.take_space());
  atomic.src[1] = to.read(next++, type);
  if (operation == kCompareAndSwap) atomic.src[2] = to.read(next++, type);
  if (take_cache_hints(to)) to.read(next, Type::B64);
  if (returns) atomic.dst[0] = to.temporary(kind_of(type));
  order.emit(to, atomic);
  if (returns) to.result(type, atomic.dst[0]);
  to.builder.block().polls |= returns;
}

}  // namespace

Opcodes atomic_opcodes() { return {{"atom", lower_atomic}, {"red", lower_atomic}}; }

}  // namespace kernelproof::sim::ptx
