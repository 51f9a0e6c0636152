#include "ops/activation/params.h"

#include "cpu/dispatch.h"
#include "cpu/simd/output.h"
#include "cpu/threads.h"
#include "ops/activation/cpu/ways.h"

namespace kp::cpu::KP_ISA {
namespace {

// Does a row's leading elements, and says how many. The chain of dependent instructions is longer
// than a core can overlap by itself, so each turn begins some blocks before it stores the last.
template <typename T, typename Stages, typename Fetch>
KP_INLINE int64_t gate_in_stages(T* out, const T* gate, int64_t width, const Stages& stages,
                                 const Fetch& fetch, bool stream) {
  constexpr int kBlocks = 2, kTurn = kBlocks * kBlock;
  Block active[kBlocks];
  const auto store_turn = [&](int64_t first) KP_INLINE_LAMBDA {
#pragma GCC unroll 4
    for (int b = 0; b < kBlocks; ++b) {
      const int64_t i = first + b * kBlock;
      store(out + i, round_approximate_to<T>(active[b]) * load(gate + width + i), Whole{}, stream);
    }
  };
  const auto turn = [&](int64_t first, bool is_first) KP_INLINE_LAMBDA {
    Block x[kBlocks];
    decltype(stages.begin(Floats{})) begun[kBlocks][2];
#pragma GCC unroll 4
    for (int b = 0; b < kBlocks; ++b) {
      fetch(first + b * kBlock);
      x[b] = load(gate + first + b * kBlock);
      begun[b][0] = stages.begin(x[b].a), begun[b][1] = stages.begin(x[b].b);
    }
    if (!is_first) store_turn(first - kTurn);
#pragma GCC unroll 4
    for (int b = 0; b < kBlocks; ++b) {
      active[b] = {stages.finish(x[b].a, begun[b][0]), stages.finish(x[b].b, begun[b][1])};
    }
  };
  const int64_t done = width / kTurn * kTurn;
  if (done == 0) return 0;
  turn(0, true);
  for (int64_t first = kTurn; first < done; first += kTurn) turn(first, false);
  store_turn(done - kTurn);
  return done;
}

template <typename T, typename Way>
void gate_rows(const ActAndMulParams& p, int64_t begin, int64_t end, const Way activated) {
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
      int64_t done = 0;
      if constexpr (Way::kStaged) done = gate_in_stages(out, gate, width, activated, fetch, stream);
      for_blocks<T>(
          width - done, [&](int64_t i) { fetch(done + i); },
          [&](int64_t i, auto span) KP_INLINE_LAMBDA {
            i += done;
            store(out + i, activated(gate + i, span) * load(up + i, span), span, stream);
          });
    });
  }
}

template <typename T, Activation kActivation>
void gate_range(const ActAndMulParams& p, int64_t begin, int64_t end) {
  gate_rows<T>(p, begin, end, fastest_way<T, kActivation>());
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
