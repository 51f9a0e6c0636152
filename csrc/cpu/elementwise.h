// All of an elementwise kernel but its formula.
#pragma once

#include <algorithm>

#include "core/elementwise.h"
#include "cpu/simd/block.h"
#include "cpu/simd/output.h"
#include "cpu/threads.h"

namespace kp::cpu::KP_ISA {

// Threads share pieces of rows, as there may be only one row.
constexpr int64_t kPieceWidth = 4096;

// `function` is a copy, so that the stores cannot alias what it captured.
template <typename T, typename Function>
__attribute__((flatten)) void map_pieces(const Elementwise& p, int64_t pieces_per_row,
                                         int64_t begin, int64_t end, const Function function) {
  const Output output(p.out.data == p.input.data ? 0 : p.rows * p.width * sizeof(T));
  for (int64_t piece = begin; piece < end; ++piece) {
    const int64_t row = piece / pieces_per_row, first = piece % pieces_per_row * kPieceWidth;
    const int64_t count = std::min(kPieceWidth, p.width - first);
    const T* input = p.input.at<T>(row) + first;
    T* out = p.out.at<T>(row) + first;
    const auto fetch = [input](int64_t i) { prefetch<kL2>(input + i, kPageBytes); };
    output.for_row(out, count * sizeof(T), [&](auto stream) KP_INLINE_LAMBDA {
      for_blocks<T>(count, fetch, [&](int64_t i, auto span) KP_INLINE_LAMBDA {
        store(out + i, map(function, load(input + i, span)), span, stream);
      });
    });
  }
}

// out = rnd(function(input)), where `function` takes and gives Floats.
template <typename Function>
void map_elements(const Elementwise& p, const Function& function) {
  const int64_t pieces_per_row = (p.width + kPieceWidth - 1) / kPieceWidth;
  const int64_t piece_bytes = 2 * p.width * size_of(p.dtype) / pieces_per_row;
  parallel_ranges(p.rows * pieces_per_row, piece_bytes, [&](int64_t begin, int64_t end) {
    with_type(p.dtype, [&](auto type) {
      map_pieces<decltype(type)>(p, pieces_per_row, begin, end, function);
    });
  });
}

}  // namespace kp::cpu::KP_ISA
