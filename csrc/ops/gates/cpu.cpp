#include "cpu/dispatch.h"
#include "cpu/simd/activate.h"
#include "cpu/simd/any_row.h"
#include "cpu/threads.h"
#include "ops/gates/params.h"

namespace kp::cpu::KP_ISA {
namespace {

// Calls work(row, the row to prefetch).
template <typename Params, typename Work>
void for_rows(const Params& p, const Work& work) {
  const int64_t row_bytes = p.width * size_of(p.out.type);
  parallel_ranges(p.rows, 3 * row_bytes, [&](int64_t begin, int64_t end) {
    const RowAhead ahead(row_bytes, end);
    for (int64_t row = begin; row < end; ++row) work(row, ahead(row));
  });
}

// Of a block of pairs.
KP_INLINE Block gates_and_ups(AnyRow pairs, Whole) {
  if (pairs.type == Float::bf16) return load(reinterpret_cast<const Bf16*>(pairs.data));
  return split_even_odd(load(pairs));
}

}  // namespace

void attention_gate(const AttentionGateParams& p, const Context&) {
  for_rows(p, [&](int64_t row, int64_t ahead) {
    const AnyRow out = p.out[row], input = p.input[row], gate = p.gate[row];
    const AnyRow next_input = p.input[ahead], next_gate = p.gate[ahead];
    for_blocks(p.width, [&](int64_t i, auto span) KP_INLINE_LAMBDA {
      prefetch(next_input + i), prefetch(next_gate + i);
      store(out + i, load(input + i, span) * map(sigmoid, load(gate + i, span)), span);
    });
  });
}

void swigluoai_and_mul(const SwigluoaiParams& p, const Context&) {
  for_rows(p, [&](int64_t row, int64_t ahead) {
    const AnyRow out = p.out[row], input = p.input[row], next = p.input[ahead];
    const ClampedSwiglu how = p.how;
    for_blocks(p.width, [&](int64_t i, auto span) KP_INLINE_LAMBDA {
      AnyRow pairs = input + 2 * i;
      float padded[2 * kBlock];
      if constexpr (std::is_same_v<decltype(span), Part>) {
        std::memset(padded, 0, sizeof padded);
        std::memcpy(padded, pairs.data, 2 * span.count * size_of(pairs.type));
        pairs.data = reinterpret_cast<char*>(padded);
      }
      prefetch(next + 2 * i), prefetch(next + 2 * i + kBlock);
      const Block x = gates_and_ups(pairs, {}), y = gates_and_ups(pairs + kBlock, {});
      store(out + i, {activate(how, x.a, x.b), activate(how, y.a, y.b)}, span);
    });
  });
}

}  // namespace kp::cpu::KP_ISA

KP_CPU_DISPATCH(attention_gate)
KP_CPU_DISPATCH(swigluoai_and_mul)
