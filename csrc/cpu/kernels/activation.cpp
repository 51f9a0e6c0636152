#include "core/activation.h"

#include <algorithm>

#include "cpu/dispatch.h"
#include "cpu/simd/block.h"
#include "cpu/simd/logistic.h"
#include "cpu/simd/math.h"
#include "cpu/simd/output.h"
#include "cpu/threads.h"

namespace kp::cpu::KP_ISA {
namespace {

// silu and the tanh GELU are both x / (1 + 2^exponent(x)), as (1 + tanh z) / 2 = 1 / (1 + e^-2z).
// That form neither cancels nor divides infinities.
template <Activation kActivation>
KP_INLINE Floats exponent(Floats x) {
  if constexpr (kActivation == Activation::silu) return x * -kLog2E;
  constexpr double kLinear = -2 * 0.7978845608028654 * 1.4426950408889634;
  return x * polynomial(x * x, float{kLinear}, float{kLinear * 0.044715});
}

template <Activation kActivation>
KP_INLINE Floats activate(Floats x) {
  if constexpr (kActivation == Activation::gelu) return x * normal_cdf(x);
  return x / (1.0f + exp2(exponent<kActivation>(x)));
}

template <Activation kActivation>
KP_INLINE Block activate(Block x) {
  return {activate<kActivation>(x.a), activate<kActivation>(x.b)};
}

// A 16-bit gate has only 65,536 values, and reading its activation takes about half as long as
// computing it. The table is a constant, filled on first use in a fraction of a millisecond.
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

// Does a row's leading elements in a faster way, if there is one, and says how many.
struct NoShortcut {
  template <typename... Arguments>
  static KP_INLINE int64_t lead(const Arguments&...) {
    return 0;
  }
};

#ifdef __AVX512F__
// The fp16 gates of ordinary data spread over more of their table than L1 holds. This gives the
// table's bits sooner.
template <Activation kActivation>
struct Computed {
  template <typename Fetch>
  static KP_INLINE int64_t lead(Fp16* out, const Fp16* gate, int64_t width, const Fetch& fetch,
                                bool stream) {
    constexpr int kBlocks = 3;
    int64_t done = 0;
    for (; done + kBlocks * kBlock <= width; done += kBlocks * kBlock) {
      Floats x[2 * kBlocks];
#pragma GCC unroll 4
      for (int b = 0; b < kBlocks; ++b) {
        fetch(done + b * kBlock);
        const Block gates = load(gate + done + b * kBlock);
        x[2 * b] = gates.a, x[2 * b + 1] = gates.b;
      }
      times_logistic(x, exponent<kActivation>);
#pragma GCC unroll 4
      for (int b = 0; b < kBlocks; ++b) {
        const int64_t i = done + b * kBlock;
        const Block active = round_to<Fp16>({x[2 * b], x[2 * b + 1]});
        store(out + i, active * load(gate + width + i), Whole{}, stream);
      }
    }
    return done;
  }
};

template <typename T, Activation kActivation>
using ShortcutFor = std::conditional_t<std::is_same_v<T, Fp16> && kActivation != Activation::gelu,
                                       Computed<kActivation>, NoShortcut>;
#else
template <typename T, Activation>
using ShortcutFor = NoShortcut;
#endif

// activated(gate, span) gives rnd(act(gate)) of a block.
template <typename T, typename Shortcut = NoShortcut, typename Activated>
void gate_rows(const ActAndMulParams& p, int64_t begin, int64_t end, Activated activated) {
  const int64_t width = p.width, row_bytes = width * sizeof(T);
  const Output output(p.rows * row_bytes);
  const RowAhead ahead(2 * row_bytes, end);
  for (int64_t row = begin; row < end; ++row) {
    const T *gate = p.input.at<T>(row), *up = gate + width, *next = p.input.at<T>(ahead(row));
    T* out = p.out.at<T>(row);
    const auto fetch = [&](int64_t i) {
      prefetch<kL2>(next + i);
      prefetch<kL2>(next + width + i);
    };
    output.for_row(out, row_bytes, [&](auto stream) KP_INLINE_LAMBDA {
      const int64_t done = Shortcut::lead(out, gate, width, fetch, stream);
      for_blocks<T>(
          width - done, [&](int64_t i) { fetch(done + i); },
          [&](int64_t i, auto span) KP_INLINE_LAMBDA {
            i += done;
            store(out + i, activated(gate + i, span) * load(up + i, span), span, stream);
          });
    });
  }
}

template <typename T, typename Shortcut>
void gate_by_table(const ActAndMulParams& p, int64_t begin, int64_t end, const uint16_t* table) {
  gate_rows<T, Shortcut>(p, begin, end, [table](const T* gate, auto span) KP_INLINE_LAMBDA {
    return look_up(table, gate, span);
  });
}

template <typename T, Activation kActivation>
void gate_range(const ActAndMulParams& p, int64_t begin, int64_t end) {
  if constexpr (sizeof(T) == 2) {
    gate_by_table<T, ShortcutFor<T, kActivation>>(p, begin, end, table_of<T, kActivation>());
  } else {
    gate_rows<T>(p, begin, end, [](const T* gate, auto span) KP_INLINE_LAMBDA {
      return activate<kActivation>(load(gate, span));
    });
  }
}

}  // namespace

void act_and_mul(const ActAndMulParams& p, const Context&) {
  parallel_ranges(p.rows, 3 * p.width * size_of(p.dtype), [&](int64_t begin, int64_t end) {
    with_type(p.dtype, [&](auto type) {
      using T = decltype(type);
      switch (p.activation) {
        case Activation::silu:
          return gate_range<T, Activation::silu>(p, begin, end);
        case Activation::gelu:
          return gate_range<T, Activation::gelu>(p, begin, end);
        case Activation::gelu_tanh:
          return gate_range<T, Activation::gelu_tanh>(p, begin, end);
      }
    });
  });
}

}  // namespace kp::cpu::KP_ISA

KP_CPU_DISPATCH(act_and_mul)
