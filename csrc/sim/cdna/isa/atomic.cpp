// What each atomic instruction does to memory.
#include <map>

#include "sim/cdna/isa/bit_math.h"

namespace kernelproof::sim::cdna {
namespace {

using Atomics = std::map<std::pair<std::string_view, uint32_t>, AtomicFunction>;

uint64_t exchange(uint64_t, uint64_t data, uint64_t) { return data; }

template <class T, class Function>
uint64_t apply_atomic(uint64_t memory, uint64_t data, uint64_t second) {
  using Bits = std::conditional_t<sizeof(T) == 4, u32, u64>;
  const auto value = [](Bits bits) { return bit_cast<T>(bits); };
  return bit_cast<Bits>(T((*kept_function<Function>)(value(memory), value(data), value(second))));
}

template <class T, class Function>
void add_atomic(Atomics& atomics, std::initializer_list<const char*> names, Function function) {
  kept_function<Function>.emplace(function);
  for (const char* name : names) atomics[{name, sizeof(T)}] = apply_atomic<T, Function>;
}

// Shared memory's names come after those of global memory.
template <class T>
void add_integer_atomics(Atomics& atomics) {
  using Signed = std::make_signed_t<T>;
  const auto least = [](auto old, auto data, auto) { return std::min(old, data); };
  const auto most = [](auto old, auto data, auto) { return std::max(old, data); };
  atomics[{"swap", sizeof(T)}] = atomics[{"wrxchg_b", sizeof(T)}] = exchange;
  add_atomic<T>(atomics, {"cmpswap"},
                [](T old, T data, T wanted) { return old == wanted ? data : old; });
  add_atomic<T>(atomics, {"cmpst_b"},
                [](T old, T wanted, T data) { return old == wanted ? data : old; });
  add_atomic<T>(atomics, {"add", "add_u"}, [](T old, T data, T) { return old + data; });
  add_atomic<T>(atomics, {"sub", "sub_u"}, [](T old, T data, T) { return old - data; });
  add_atomic<T>(atomics, {"rsub_u"}, [](T old, T data, T) { return data - old; });
  add_atomic<Signed>(atomics, {"smin", "min_i"}, least);
  add_atomic<Signed>(atomics, {"smax", "max_i"}, most);
  add_atomic<T>(atomics, {"umin", "min_u"}, least);
  add_atomic<T>(atomics, {"umax", "max_u"}, most);
  add_atomic<T>(atomics, {"and", "and_b"}, [](T old, T data, T) { return old & data; });
  add_atomic<T>(atomics, {"or", "or_b"}, [](T old, T data, T) { return old | data; });
  add_atomic<T>(atomics, {"xor", "xor_b"}, [](T old, T data, T) { return old ^ data; });
  add_atomic<T>(atomics, {"mskor_b"}, [](T old, T mask, T data) { return (old & ~mask) | data; });
  add_atomic<T>(atomics, {"inc", "inc_u"},
                [](T old, T last, T) { return old >= last ? 0 : old + 1; });
  add_atomic<T>(atomics, {"dec", "dec_u"},
                [](T old, T last, T) { return !old || old > last ? last : old - 1; });
}

template <class T>
void add_float_atomics(Atomics& atomics) {
  add_atomic<T>(atomics, {"add_f"}, [](T old, T data, T) { return old + data; });
  add_atomic<T>(atomics, {"min_f"}, [](T old, T data, T) { return smaller(old, data); });
  add_atomic<T>(atomics, {"max_f"}, [](T old, T data, T) { return larger(old, data); });
  add_atomic<T>(atomics, {"cmpst_f"},
                [](T old, T wanted, T data) { return old == wanted ? data : old; });
}

template <class Format>
constexpr auto kAddPairs = [](u32 old, u32 data, u32) {
  const auto sum = [](u16 a, u16 b) { return Format::narrow(Format::widen(a) + Format::widen(b)); };
  return sum(old, data) | sum(old >> 16, data >> 16) << 16;
};

}  // namespace

AtomicFunction find_atomic(std::string_view name, uint32_t size) {
  static const Atomics& atomics = *[] {
    Atomics* made = new Atomics;
    add_integer_atomics<u32>(*made);
    add_integer_atomics<u64>(*made);
    add_float_atomics<float>(*made);
    add_float_atomics<double>(*made);
    add_atomic<u32>(*made, {"pk_add_f"}, kAddPairs<Half>);
    add_atomic<u32>(*made, {"pk_add_bf"}, kAddPairs<Bfloat>);
    return made;
  }();
  const auto found = atomics.find({name.substr(0, name.find_first_of("0123456789")), size});
  return found == atomics.end() || name.find("2_") != name.npos || name.find("2st") != name.npos
             ? nullptr
             : found->second;
}

}  // namespace kernelproof::sim::cdna
