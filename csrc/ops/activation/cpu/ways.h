// The ways to activate a block of gates. Each gives rnd(act(gate)). One that is kStaged can also do
// it in two stages, begin and finish, a vector at a time.
#pragma once

#include "cpu/simd/activate.h"
#include "cpu/simd/block.h"
#include "cpu/simd/piecewise.h"
#include "ops/activation/params.h"

namespace kp::cpu::KP_ISA {

template <Activation kActivation>
KP_INLINE Block activate(Block x) {
  return {activate<kActivation>(x.a), activate<kActivation>(x.b)};
}

// A 16-bit gate has only 65,536 values, and without AVX-512, reading its activation takes about
// half as long as computing it. The table is a constant, filled on first use in a fraction of a
// millisecond.
template <typename T, Activation kActivation>
const uint16_t* table_of() {
  struct Table {
    T active[(1 << 16) + 1] = {};
    Table() {
      for (int bits = 0; bits < 1 << 16; ++bits) active[bits].bits = static_cast<uint16_t>(bits);
      for (int i = 0; i < 1 << 16; i += kBlock) {
        store(active + i, activate<kActivation>(load(active + i)));
      }
    }
  };
  static const Table table;
  return &table.active->bits;
}

template <typename T>
KP_INLINE Block look_up(const uint16_t* table, const T* gate, Whole) {
  const Halves active = KP_ISA::look_up(table, &gate->bits);
  return load(reinterpret_cast<const T*>(&active));
}
template <typename T>
KP_INLINE Block look_up(const uint16_t* table, const T* gate, Part part) {
  T padded[kBlock] = {};
  std::memcpy(padded, gate, part.count * sizeof(T));
  return look_up(table, padded, Whole{});
}

template <Activation kActivation>
struct Direct {
  static constexpr bool kStaged = false;
  template <typename Span>
  KP_INLINE Block operator()(const float* gate, Span span) const {
    return activate<kActivation>(load(gate, span));
  }
};

struct LookedUp {
  static constexpr bool kStaged = false;
  const uint16_t* table;
  template <typename T, typename Span>
  KP_INLINE Block operator()(const T* gate, Span span) const {
    return look_up(table, gate, span);
  }
};

#ifdef __AVX512F__
template <Activation kActivation>
struct Logistic {
  PiecewiseExp2 exp2;
  KP_INLINE auto begin(Floats x) const { return exp2.split(exponent<kActivation>(x)); }
  KP_INLINE Floats finish(Floats x, PiecewiseExp2::Parts power) const {
    return x / fma(power.coarse, exp2.fine(power.rest), splat(1));
  }
};

struct Normal {
  PiecewiseNormal cdf;
  KP_INLINE auto begin(Floats x) const { return cdf.find(x); }
  KP_INLINE Floats finish(Floats x, PiecewiseNormal::Place place) const {
    return x * cdf.at(x, place);
  }
};

template <typename Stages>
struct Staged : Stages {
  static constexpr bool kStaged = true;
  template <typename T, typename Span>
  KP_INLINE Block operator()(const T* gate, Span span) const {
    const auto both = [&](Floats x) KP_INLINE_LAMBDA { return this->finish(x, this->begin(x)); };
    return round_approximate_to<T>(map(both, load(gate, span)));
  }
};
#endif

template <typename T, Activation kActivation>
auto fastest_way() {
  if constexpr (sizeof(T) == 4) {
    return Direct<kActivation>{};
  } else {
#ifdef __AVX512F__
    using Stages =
        std::conditional_t<kActivation == Activation::gelu, Normal, Logistic<kActivation>>;
    static const Staged<Stages> way;
    return way;
#else
    return LookedUp{table_of<T, kActivation>()};
#endif
  }
}

}  // namespace kp::cpu::KP_ISA
