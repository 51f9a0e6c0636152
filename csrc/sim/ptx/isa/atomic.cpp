// atom and red.
#include "sim/ptx/isa/atomic.h"

#include "sim/machine/float_math.h"
#include "sim/ptx/isa/isa.h"
#include "sim/ptx/isa/transfer.h"

namespace kernelproof::sim::ptx {
namespace {

// Instruction::mode holds the operation and the type.
AtomicOperation operation_of(const Instruction& in) { return AtomicOperation(in.mode / 20); }
Type type_of(const Instruction& in) { return Type(in.mode % 20); }
static_assert(std::size(kTypeNames) == 20);

AtomicUpdate::Kind update_of(AtomicOperation operation) {
  if (operation == kMin || operation == kMax) return AtomicUpdate::Extreme;
  if (operation == kAnd || operation == kOr) return AtomicUpdate::Mask;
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
  const auto& [warp, in, addresses] = operands;
  const Space space = in.space == Space::Generic ? space_at(addresses.of[lane]) : in.space;
  return Reduction{operation_of(in), type_of(in)}.of(
      old, warp.value(in.src[1], lane), warp.value(in.src[2], lane), space == Space::Global);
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
  const AtomicOperation operation = take_atomic_operation(to);
  const size_t count = 1 << (1 + to.choose({"v2", "v4", "v8"}));  // each is atomic alone
  const Type type = to.take_type();
  if (is_half(type)) to.need("noftz");
  if (bytes_of(type) == 1 || type == Type::TF32 || (!is_integer(type) && operation != kAdd))
    to.unsupported();

  Instruction atomic = to.step(run_atomic);
  atomic.mode = operation * std::size(kTypeNames) + int(type);
  atomic.access = kStrong;
  size_t next = returns;
  to.address(atomic, to.operand(next++), to.take_space());
  std::vector<Reg> values;
  for (const Operand& element : to.elements(next++, count))
    values.push_back(to.read(element, type));
  if (operation == kCompareAndSwap) atomic.src[2] = to.read(next++, type);
  if (take_cache_hints(to)) to.read(next, Type::B64);
  for (Reg& value : values) {
    atomic.src[1] = value;
    if (returns) value = atomic.dst[0] = to.temporary(kind_of(type));
    order.emit(to, atomic);
    atomic.immediate += bytes_of(type);
  }
  for (size_t index = 0; returns && index < count; ++index) {
    to.write(to.elements(0, count)[index], type, values[index]);
  }
  to.builder.block().polls |= returns;
}

}  // namespace

AtomicOperation take_atomic_operation(Lowering& to) {
  return AtomicOperation(
      to.need_one({"add", "min", "max", "and", "or", "xor", "inc", "dec", "exch", "cas"}));
}

uint64_t Reduction::of(uint64_t old, uint64_t value, uint64_t swapped_in, bool flushes) const {
  const uint32_t bits = 8 * bytes_of(type);
  value &= low_bits(bits);
  const auto order_of = [&](uint64_t x) {
    const uint64_t sign = uint64_t{1} << (bits - 1);
    return is_integer(type) ? x ^ is_signed(type) * sign
           : x & sign       ? ~x & low_bits(bits)
                            : x | sign;
  };
  switch (operation) {
    case kAdd: return atomic_sum(type, flushes, old, value);
    case kMin: return order_of(old) < order_of(value) ? old : value;
    case kMax: return order_of(old) > order_of(value) ? old : value;
    case kAnd: return old & value;
    case kOr: return old | value;
    case kXor: return old ^ value;
    case kInc: return old >= value ? 0 : old + 1;
    case kDec: return old == 0 || old > value ? value : old - 1;
    case kSwap: return value;
    default: return old == value ? swapped_in : old;
  }
}

Opcodes atomic_opcodes() { return {{"atom", lower_atomic}, {"red", lower_atomic}}; }

}  // namespace kernelproof::sim::ptx
