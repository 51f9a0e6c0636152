#include <algorithm>
#include <atomic>

#include "core/arena.h"
#include "cpu/dispatch.h"
#include "cpu/simd/any_row.h"
#include "cpu/threads.h"
#include "ops/quantise/params.h"

namespace kp::cpu::KP_ISA {
namespace {

constexpr int64_t kPiece = 4096;  // threads share pieces of rows, as there may be only one

template <typename T>
constexpr Float kTypeOf = sizeof(T) == 4      ? Float::fp32
                          : kSplitsEvenOdd<T> ? Float::bf16
                                              : Float::fp16;

// The bits of the greatest magnitude. In each type they order as the sizes do.
KP_INLINE int32_t amax_of(AnyRow x, int64_t count) {
  Ints most{};
  if (x.type == Float::fp32) {
    for_blocks(count, [&](int64_t i, auto span) KP_INLINE_LAMBDA {
      const Block block = load(reinterpret_cast<const float*>(x.data) + i, span);
      const Block size{abs(block.a), abs(block.b)};
      most = higher(most, higher(bit_cast<Ints>(size.a), bit_cast<Ints>(size.b)));
    });
    return reduce(most, higher)[0];
  }
  using Signed = int16_t __attribute__((vector_size(sizeof(Ints))));
  Signed halves{};
  for_blocks(count, [&](int64_t i, auto span) KP_INLINE_LAMBDA {
    const auto size =
        bit_cast<Signed>(load_pairs(reinterpret_cast<const Bf16*>(x.data) + i, span) & 0x7fff7fff);
    halves = size > halves ? size : halves;
  });
  most = bit_cast<Ints>(halves);
  const uint16_t bits = reduce(higher(most & 0xffff, most >> 16), higher)[0];
  return bit_cast<int32_t>(x.type == Float::bf16 ? to_float(Bf16{bits}) : to_float(Fp16{bits}));
}

// Calls work(row, first, count).
template <typename Work>
void for_pieces(const QuantiseParams& p, const Work& work) {
  const int64_t each = ceil_div(p.width, kPiece), bytes = 3 * std::min(p.width, kPiece);
  parallel_ranges(p.rows * each, bytes, [&](int64_t begin, int64_t end) {
    for (int64_t piece = begin; piece < end; ++piece) {
      const int64_t first = piece % each * kPiece;
      work(piece / each, first, std::min(kPiece, p.width - first));
    }
  });
}

// A few groups' scales are found before any is used, so that their divisions overlap.
template <typename T>
void by_groups(const QuantiseParams& p, int64_t row, int64_t ahead) {
  constexpr int kAtOnce = 8;
  const AnyRow out{Float::fp8, p.out[row].data}, x{kTypeOf<T>, p.input[row].data};
  const AnyRow next{kTypeOf<T>, p.input[ahead].data};
  const int64_t width = p.width;
  for (int64_t group = 0; group < p.groups; group += kAtOnce) {
    const int count = std::min<int64_t>(kAtOnce, p.groups - group);
    float scales[kAtOnce];
    for (int i = 0; i < count; ++i) {
      scales[i] = p.scale_for(amax_of(x + (group + i) * width, width));
    }
    for (int i = 0; i < count; ++i) {
      const int64_t first = (group + i) * width;
      p.scale_of(row, group + i) = scales[i];
      scale_to_fp8<T>(out + first, x + first, next + first, width, 1 / scales[i]);
    }
  }
}

}  // namespace

int64_t quantise_scratch_bytes(const QuantiseParams&) { return 0; }

void quantise(const QuantiseParams& p, const Context&) {
  if (p.kind == QuantiseParams::Scale::of_group) {
    const int64_t row_bytes = p.groups * p.width * size_of(p.input.type);
    return parallel_ranges(p.rows, 2 * row_bytes, [&](int64_t begin, int64_t end) {
      const RowAhead ahead(row_bytes, end);
      with_type(p.input.type, [&](auto element) {
        for (int64_t row = begin; row < end; ++row)
          by_groups<decltype(element)>(p, row, ahead(row));
      });
    });
  }
  if (p.kind == QuantiseParams::Scale::of_tensor) {
    std::atomic<int32_t> most{0};
    for_pieces(p, [&](int64_t row, int64_t first, int64_t count) {
      const int32_t own = amax_of(p.input[row] + first, count);
      for (int32_t seen = most; seen < own && !most.compare_exchange_weak(seen, own);) continue;
    });
    p.scale_of(0, 0) = p.scale_for(most);
  }
  for_pieces(p, [&](int64_t row, int64_t first, int64_t count) {
    const AnyRow x = p.input[row] + first;
    with_type(x.type, [&](auto element) {
      scale_to_fp8<decltype(element)>(p.out[row] + first, x, x.bytes_on(kPageBytes), count,
                                      1 / p.scale_of(0, 0));
    });
  });
}

}  // namespace kp::cpu::KP_ISA

KP_CPU_DISPATCH(quantise)
KP_CPU_DISPATCH_QUERY(quantise_scratch_bytes)
