// Turns a function of one lane's values into a loop over the wave.
#pragma once

#include <type_traits>
#include <utility>

#include "sim/cdna/isa/isa.h"
#include "sim/cdna/run/wave.h"
#include "sim/machine/float_math.h"
#include "sim/machine/host_cpu.h"

namespace kernelproof::sim::cdna {

using u16 = uint16_t;
using i16 = int16_t;
using u32 = uint32_t;
using i32 = int32_t;
using u64 = uint64_t;
using i64 = int64_t;

// More types for signatures. Functions see an F16 as a float, and the others as integers.
struct F16;
struct Halves;  // the bits of one or two fp16
struct Flag;    // the lane's bit of a mask: all ones, or zero
struct Mode;    // not an operand: the instruction's mode
struct Lane;    // not an operand: the lane's number

// A result with a carry.
template <class T>
struct Flagged {
  T value;
  bool flag;
};

// A 64-bit operand takes two rows, the low halves first.
struct LaneWork {
  uint32_t *out, *flags;
  const uint32_t* in[4];
  uint32_t mode;
};

void run_vector(Wave& wave, const Instruction& in);
void run_packed(Wave& wave, const Instruction& in);

#if defined(__x86_64__)
// Everything that it calls is inlined here, so no AVX2 code can leak into a shared function.
template <auto function, class... Arguments>
__attribute__((target("avx2,fma,bmi,bmi2,popcnt"), flatten)) void with_avx2(Arguments... values) {
  function(values...);
}

// The function, compiled for the widest vectors that this host has. For common instructions only:
// it doubles the time to build.
template <auto function, class... Arguments>
auto widest(void (*)(Arguments...)) {
  return use_avx2() ? with_avx2<function, Arguments...> : function;
}
#else
template <auto function, class Pointer>
Pointer widest(Pointer) {
  return function;
}
#endif

template <auto function>
auto vectorised() {
  return widest<function>(function);
}

Handler vector_handler();
Handler packed_handler();

template <class T>
constexpr Type type_of() {
  if constexpr (std::is_same_v<T, F16> || std::is_same_v<T, Halves>) {
    return Type::F16;
  } else if constexpr (std::is_same_v<T, Flag>) {
    return Type::Mask;
  } else if constexpr (std::is_floating_point_v<T>) {
    return sizeof(T) == 4 ? Type::F32 : Type::F64;
  } else if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
    return sizeof(T) == 2   ? Type::B16
           : sizeof(T) == 4 ? Type::B32
           : T(-1) < 0      ? Type::I64
                            : Type::B64;
  } else {
    return Type::None;
  }
}

template <class T>
inline auto read_lane(const uint32_t* row, int lane, uint32_t mode) {
  if constexpr (std::is_same_v<T, Mode>) {
    return mode;
  } else if constexpr (std::is_same_v<T, Lane>) {
    return uint32_t(lane);
  } else if constexpr (std::is_same_v<T, F16>) {
    return Half::widen(row[lane]);
  } else if constexpr (!std::is_arithmetic_v<T>) {
    return row[lane];
  } else if constexpr (sizeof(T) == 8) {
    return bit_cast<T>(row[lane] | uint64_t{row[kLanes + lane]} << 32);
  } else if constexpr (sizeof(T) == 4) {
    return bit_cast<T>(row[lane]);
  } else {
    return T(row[lane]);
  }
}

inline uint32_t narrow_to_half(float value, uint32_t mode) {
  const uint32_t bits = Half::narrow(value);
  const bool overflowed = ((bits & 0x7FFF) == 0x7C00) & (std::fabs(value) != INFINITY);
  return bits - (overflowed & ((mode & kSaturatesHalves) != 0));
}

template <class T>
struct Result {
  static constexpr Type kType = type_of<T>();
  static constexpr bool kFlags = std::is_same_v<T, bool>;

  template <class Value>
  static void write(const LaneWork& work, int lane, Value value) {
    if constexpr (kFlags) {
      work.flags[lane] = -uint32_t(value);
    } else if constexpr (std::is_same_v<T, F16>) {
      work.out[lane] = narrow_to_half(value, work.mode);
    } else if constexpr (sizeof(T) == 8) {
      const uint64_t bits = bit_cast<uint64_t>(T(value));
      work.out[lane] = bits, work.out[kLanes + lane] = bits >> 32;
    } else if constexpr (sizeof(T) == 4) {
      work.out[lane] = bit_cast<uint32_t>(T(value));
    } else {
      work.out[lane] = uint16_t(value);
    }
  }
};

template <class T>
struct Result<Flagged<T>> {
  static constexpr Type kType = type_of<T>();
  static constexpr bool kFlags = true;

  static void write(const LaneWork& work, int lane, Flagged<T> result) {
    Result<T>::write(work, lane, result.value);
    Result<bool>::write(work, lane, result.flag);
  }
};

// A lambda cannot be a template's argument, but one without captures can be kept by its type.
template <class Function>
inline std::optional<Function> kept_function;

template <class Signature, class Function>
struct Lanewise;

template <class R, class... Arguments, class Function>
struct Lanewise<R(Arguments...), Function> {
  template <size_t... index>
  static void loop(const LaneWork work, std::index_sequence<index...>) {
    // A destination may be a source too, but then lane for lane.
#pragma GCC ivdep
    for (int lane = 0; lane < kLanes; ++lane) {
      Result<R>::write(
          work, lane,
          (*kept_function<Function>)(read_lane<Arguments>(work.in[index], lane, work.mode)...));
    }
  }
  static void run(const LaneWork& work) { loop(work, std::index_sequence_for<Arguments...>()); }

  static Op op(Function function, LaneKernel kernel) {
    kept_function<Function>.emplace(function);
    constexpr Type types[3 + sizeof...(Arguments)] = {type_of<Arguments>()...};
    return {vector_handler(),
            kernel,
            Result<R>::kType,
            {types[0], types[1], types[2]},
            Result<R>::kFlags ? kWritesFlags : 0u};
  }
};

// The function runs on inactive lanes too, so it must accept any values.
template <class Signature, class Function>
Op lanewise(Function function) {
  return Lanewise<Signature, Function>::op(function, Lanewise<Signature, Function>::run);
}

template <class Signature, class Function>
Op fast(Function function) {
  using Loop = Lanewise<Signature, Function>;
  return Loop::op(function, vectorised<Loop::run>());
}

}  // namespace kernelproof::sim::cdna
