#include "cpu/dispatch.h"
#include "cpu/simd/activate.h"
#include "cpu/simd/any_row.h"
#include "cpu/threads.h"
#include "ops/norm_forms/params.h"

namespace kp::cpu::KP_ISA {
namespace {

template <typename Term>
KP_INLINE float mean_over(int64_t width, const Term& term) {
  Block sum{};
  for_blocks(width, [&](int64_t i, auto span) KP_INLINE_LAMBDA { sum = sum + term(i, span); });
  return sum_of_lanes(sum.a + sum.b) / static_cast<float>(width);
}

KP_INLINE Block existing(Block x, Whole) { return x; }
KP_INLINE Block existing(Block x, Part part) {
  const Ints left = static_cast<int>(part.count) - lane_numbers();
  return {left > 0 ? x.a : Floats{}, left > kLanes ? x.b : Floats{}};
}

// The last pass finds the group in the cache, and fetches the same group of the row `ahead`.
void normalise(const NormFormParams& p, int64_t row, int64_t ahead, int64_t first) {
  const int64_t width = p.width;
  const auto part_of = [first](AnyRow whole) { return whole ? whole + first : whole; };
  const AnyRow input = part_of(p.input[row]), residual = part_of(p.residual[row]);
  const AnyRow gate = part_of(p.gate[row]), out = part_of(p.out[row]);
  const AnyRow weight = p.weight + first, bias = part_of(p.bias), x = residual ? residual : input;
  const AnyRow next = part_of(p.input[ahead]);
  const AnyRow next_other = part_of((residual ? p.residual : p.gate)[ahead]);
  const bool gates_first = gate && p.gates_first, gates_last = gate && !p.gates_first;

  if (residual) {
    for_blocks(width, [&](int64_t i, auto span) KP_INLINE_LAMBDA {
      store(residual + i, load(input + i, span) + load(residual + i, span), span);
    });
  }
  const auto source = [&](int64_t i, auto span) KP_INLINE_LAMBDA {
    return gates_first ? load(x + i, span) * map(silu, load(gate + i, span)) : load(x + i, span);
  };
  const Floats mean = splat(p.centres ? mean_over(width, source) : 0);
  const float squares = mean_over(width, [&](int64_t i, auto span) KP_INLINE_LAMBDA {
    if (next_other) prefetch(next_other + i);
    const Block centred = existing(source(i, span) + Block{-mean, -mean}, span);
    return centred * centred;
  });
  const float inverse_root = 1 / __builtin_sqrtf(squares + p.eps);
  if (p.inverse_roots.data) *p.inverse_roots.at<float>(row) = inverse_root;

  const Floats offset = splat(p.weight_offset), last = splat(p.scale ? 1 / *p.scale : 1);
  for_blocks(width, [&](int64_t i, auto span) KP_INLINE_LAMBDA {
    prefetch(next + i);
    Block y = (source(i, span) + Block{-mean, -mean}) * splat(inverse_root) *
              (load(weight + i, span) + Block{offset, offset});
    if (bias) y = y + load(bias + i, span);
    if (gates_last) y = y * map(silu, load(gate + i, span));
    store(out + i, y * last, span);
  });
}

}  // namespace

void norm_form(const NormFormParams& p, const Context&) {
  const int64_t row_bytes = p.groups * p.width * size_of(p.input.type);
  parallel_ranges(p.rows, 3 * row_bytes, [&](int64_t begin, int64_t end) {
    const RowAhead ahead(row_bytes, end);
    for (int64_t row = begin; row < end; ++row) {
      for (int64_t group = 0; group < p.groups; ++group) {
        normalise(p, row, ahead(row), group * p.width);
      }
    }
  });
}

}  // namespace kp::cpu::KP_ISA

KP_CPU_DISPATCH(norm_form)
