#include "cpu/dispatch.h"
#include "cpu/simd/activate.h"
#include "cpu/simd/any_row.h"
#include "cpu/threads.h"
#include "ops/norm_forms/params.h"

namespace kp::cpu::KP_ISA {
namespace {

// How any call moves its blocks.
struct AnyCall {
  static constexpr bool kIsUsual = false;
  template <typename Span>
  static KP_INLINE Block read(AnyRow from, int64_t i, Span span) {
    return load(from + i, span);
  }
  template <typename Span>
  static KP_INLINE void write(AnyRow to, int64_t i, Block x, Span span) {
    store(to + i, x, span);
  }
};

// A call that reads only bf16 may leave its even elements apart from its odd ones.
struct UsualCall {
  static constexpr bool kIsUsual = true;
  static bool is(const NormFormParams& p) {
    const auto suits = [](const auto& it) { return !it || it.type == Float::bf16; };
    return !p.centres && !p.gates_first && !p.bias && suits(p.input) && suits(p.residual) &&
           suits(p.gate) && suits(p.weight) && (p.scale ? p.out.type == Float::fp8 : suits(p.out));
  }

  template <typename Span>
  static KP_INLINE Block read(AnyRow from, int64_t i, Span span) {
    return load(reinterpret_cast<const Bf16*>(from.data) + i, span);
  }
  template <typename Span>
  static KP_INLINE void write(AnyRow to, int64_t i, Block x, Span span) {
    if (to.type == Float::fp8)
      return store_block_of<Bf16>(reinterpret_cast<Fp8*>(to.data) + i, x, span);
    store(reinterpret_cast<Bf16*>(to.data) + i, x, span);
  }
};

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
template <typename Call>
void normalise(const NormFormParams& p, int64_t row, int64_t ahead, int64_t first) {
  const int64_t width = p.width;
  const auto part_of = [first](AnyRow whole) { return whole ? whole + first : whole; };
  const AnyRow input = part_of(p.input[row]), residual = part_of(p.residual[row]);
  const AnyRow gate = part_of(p.gate[row]), out = part_of(p.out[row]);
  const AnyRow weight = p.weight + first, bias = part_of(p.bias), x = residual ? residual : input;
  const AnyRow next = part_of(p.input[ahead]);
  const AnyRow next_other = part_of((residual ? p.residual : p.gate)[ahead]);
  const bool gates_first = !Call::kIsUsual && gate && p.gates_first,
             gates_last = gate && !gates_first;
  const bool centres = !Call::kIsUsual && p.centres;

  if (residual) {
    for_blocks(width, [&](int64_t i, auto span) KP_INLINE_LAMBDA {
      Call::write(residual, i, Call::read(input, i, span) + Call::read(residual, i, span), span);
    });
  }
  const auto source = [&](int64_t i, auto span) KP_INLINE_LAMBDA {
    const Block own = Call::read(x, i, span);
    return gates_first ? own * map(silu, Call::read(gate, i, span)) : own;
  };
  const Floats mean = splat(centres ? mean_over(width, source) : 0);
  const auto centred = [&](int64_t i, auto span) KP_INLINE_LAMBDA {
    return centres ? existing(source(i, span) + Block{-mean, -mean}, span) : source(i, span);
  };
  const float squares = mean_over(width, [&](int64_t i, auto span) KP_INLINE_LAMBDA {
    if (next_other) prefetch(next_other + i);
    const Block own = centred(i, span);
    return own * own;
  });
  const float inverse_root = 1 / __builtin_sqrtf(squares + p.eps);
  if (p.inverse_roots.data) *p.inverse_roots.at<float>(row) = inverse_root;

  const Floats offset = splat(p.weight_offset), last = splat(p.scale ? 1 / *p.scale : 1);
  for_blocks(width, [&](int64_t i, auto span) KP_INLINE_LAMBDA {
    prefetch(next + i);
    Block y = centred(i, span) * splat(inverse_root) *
              (Call::read(weight, i, span) + Block{offset, offset});
    if (!Call::kIsUsual && bias) y = y + Call::read(bias, i, span);
    if (gates_last) y = y * map(silu, Call::read(gate, i, span));
    Call::write(out, i, y * last, span);
  });
}

}  // namespace

void norm_form(const NormFormParams& p, const Context&) {
  const int64_t row_bytes = p.groups * p.width * size_of(p.input.type);
  parallel_ranges(p.rows, 3 * row_bytes, [&](int64_t begin, int64_t end) {
    const RowAhead ahead(row_bytes, end);
    const auto in_its_way = UsualCall::is(p) ? normalise<UsualCall> : normalise<AnyCall>;
    for (int64_t row = begin; row < end; ++row) {
      for (int64_t group = 0; group < p.groups; ++group) {
        in_its_way(p, row, ahead(row), group * p.width);
      }
    }
  });
}

}  // namespace kp::cpu::KP_ISA

KP_CPU_DISPATCH(norm_form)
