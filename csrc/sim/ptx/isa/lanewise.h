// Turns a function of one lane's values into a step for the whole warp.
#pragma once

#include <array>
#include <type_traits>
#include <utility>

#include "sim/machine/bit_cast.h"
#include "sim/machine/host_cpu.h"
#include "sim/ptx/compile/lowering.h"
#include "sim/ptx/run/warp.h"

namespace kernelproof::sim::ptx {

#if defined(__x86_64__)
// Everything that the handler calls is inlined here, so no AVX2 code can leak into a function that
// the baseline shares.
template <Handler run>
__attribute__((target("avx2,fma,bmi,bmi2,popcnt"), flatten)) void with_avx2(Warp& warp,
                                                                            const Instruction& in,
                                                                            Mask lanes) {
  run(warp, in, lanes);
}

// The handler, compiled for the widest vectors that this host has. For common instructions only:
// it doubles the time to build.
template <Handler run>
Handler vectorised() {
  return use_avx2() ? with_avx2<run> : run;
}
#else
template <Handler run>
Handler vectorised() {
  return run;
}
#endif

// A table, since a shift by the lane would keep loops from being vectorised.
constexpr std::array<Mask, kWarpSize> kLaneBits = [] {
  std::array<Mask, kWarpSize> bits{};
  for (int lane = 0; lane < kWarpSize; ++lane) bits[lane] = 1u << lane;
  return bits;
}();

template <class T>
using Stored = std::conditional_t<(sizeof(T) < 4), uint32_t, T>;

template <class T>
constexpr RegKind kKindOf = std::is_same_v<T, bool> ? RegKind::Predicate
                            : sizeof(T) == 8        ? RegKind::Wide
                                                    : RegKind::Narrow;

template <class T>
inline void blend(T* __restrict to, const T* __restrict from, Mask lanes) {
#pragma GCC unroll 4
  for (int lane = 0; lane < kWarpSize; ++lane) {
    const T idle = -int32_t((lanes & kLaneBits[lane]) == 0);
    to[lane] = from[lane] ^ ((from[lane] ^ to[lane]) & idle);
  }
}

// Copies some lanes of the scratch rows into a register.
void commit(Warp& warp, Reg reg, RegKind kind, Mask lanes);

template <class T>
struct Source {
  Source(const Warp& warp, Reg reg) : values(warp.values<Stored<T>>(reg)) {}
  T operator[](int lane) const { return T(values[lane]); }
  const Stored<T>* values;
};

template <>
struct Source<bool> {
  Source(const Warp& warp, Reg reg) : mask(warp.predicate(reg)) {}
  bool operator[](int lane) const { return (mask & kLaneBits[lane]) != 0; }
  Mask mask;
};

template <auto function, class Result, class... Sources>
inline void map_lanes(Warp& warp, Reg dst, Mask lanes, const Sources... sources) {
  if constexpr (std::is_same_v<Result, bool>) {
    Mask holds = 0;
    for (int lane = 0; lane < kWarpSize; ++lane) {
      holds |= kLaneBits[lane] & -Mask(function(sources[lane]...));
    }
    warp.predicate(dst) = (warp.predicate(dst) & ~lanes) | (holds & lanes);
  } else {
    // A destination may be a source too, but then lane for lane.
    Stored<Result>* out = warp.values<Stored<Result>>(lanes == kAllLanes ? dst : kScratch);
#pragma GCC ivdep
#pragma GCC unroll 4
    for (int lane = 0; lane < kWarpSize; ++lane) out[lane] = function(sources[lane]...);
    if (lanes != kAllLanes) commit(warp, dst, kKindOf<Result>, lanes);
  }
}

template <auto function, class Signature = decltype(function)>
struct Lanewise;

template <auto function, class Result, class... Arguments>
struct Lanewise<function, Result (*)(Arguments...)> {
  static constexpr RegKind kResult = kKindOf<Result>;

  template <size_t... index>
  static void run_on(Warp& warp, const Instruction& in, Mask lanes, std::index_sequence<index...>) {
    map_lanes<function, Result>(warp, in.dst[0], lanes, Source<Arguments>(warp, in.src[index])...);
  }
  static void run(Warp& warp, const Instruction& in, Mask lanes) {
    run_on(warp, in, lanes, std::index_sequence_for<Arguments...>());
  }
};

// The function runs on inactive lanes too, so it must accept any values.
template <auto function>
Op lanewise(Flow flow = Flow::Spread) {
  return {Lanewise<function>::run, Lanewise<function>::kResult, flow};
}

template <auto function>
Op fast(Flow flow = Flow::Spread) {
  return {vectorised<Lanewise<function>::run>(), Lanewise<function>::kResult, flow};
}

// Calls make(T{}) with the C++ type of a PTX integer type of 16 bits or more.
template <class Make>
Op by_integer_type(Type type, Make make) {
  switch (bytes_of(type)) {
    case 2: return is_signed(type) ? make(int16_t{}) : make(uint16_t{});
    case 4: return is_signed(type) ? make(int32_t{}) : make(uint32_t{});
    case 8: return is_signed(type) ? make(int64_t{}) : make(uint64_t{});
    default: return {};
  }
}

// by_integer_type, for the instructions that have no 16-bit form.
template <class Make>
Op by_word_type(Type type, Make make) {
  if (bytes_of(type) == 8) return is_signed(type) ? make(int64_t{}) : make(uint64_t{});
  return is_signed(type) ? make(int32_t{}) : make(uint32_t{});
}

// The same, for operations whose low bits depend neither on the sign nor on higher bits.
template <class Make>
Op by_kind(RegKind kind, Make make) {
  return kind == RegKind::Wide ? make(uint64_t{}) : make(uint32_t{});
}

}  // namespace kernelproof::sim::ptx
