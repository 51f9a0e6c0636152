// Lane l holds row l % side of A, and that column of B. Its group of lanes, l / side, says which
// block, or else which stretch of the depth.
#include "sim/cdna/isa/matrix.h"

#include "sim/cdna/isa/lanewise.h"
#include "sim/cdna/isa/matrix_sum.h"
#include "sim/machine/float8.h"

namespace kernelproof::sim::cdna {
namespace {

constexpr uint32_t kMostPerLane = 32, kMostResults = 32 * kLanes;

// By the element's place in its lane, then by lane.
struct alignas(64) Elements {
  float of[kMostPerLane][kLanes];
};

__attribute__((noinline)) const float* float8_values(Element element, bool is_ocp) {
  static const auto tables = [] {
    std::array<std::array<float, 256>, 4> values;
    for (int index = 0; index < 4 * 256; ++index) {
      values[index / 256][index % 256] = Float8{2 + index / 512, index / 256 % 2 == 1}.widen(index);
    }
    return values;
  }();
  return tables[2 * (element == Element::Fp8) + is_ocp].data();
}

inline void unpack(const uint32_t* rows, Element element, MatrixShape shape, Elements& into) {
  const uint32_t bytes = bytes_of(element);
  for (uint32_t index = 0; index < shape.per_lane(); ++index) {
    const uint32_t* const row = rows + index * bytes / 4 * kLanes;
    const uint32_t shift = index * bytes % 4 * 8;
    const auto convert = [&](auto widen) {
#pragma GCC ivdep
      for (int lane = 0; lane < kLanes; ++lane) into.of[index][lane] = widen(row[lane] >> shift);
    };
    switch (element) {
      case Element::F16: convert([](u32 x) { return Half::widen(x); }); break;
      case Element::Bf16: convert([](u32 x) { return Bfloat::widen(x); }); break;
      case Element::I8: convert([](u32 x) { return float(i32(x << 24) >> 24); }); break;
      case Element::Xf32: convert([](u32 x) { return bit_cast<float>(x & 0xFFFFE000); }); break;
      case Element::F32: convert([](u32 x) { return bit_cast<float>(x); }); break;
      default:
        const float* const values = float8_values(element, shape.is_ocp);
        convert([&](u32 x) { return values[x & 0xFF]; });
    }
  }
}

// Where row i of a block of D starts, in the rows of the destination.
inline uint32_t start_of_row(uint32_t side, uint32_t block, uint32_t i) {
  if (side == 4) return i * kLanes + 4 * block;
  if (side == 16) return (4 * block + i % 4) * kLanes + i / 4 * 16;
  return (16 * block + i / 8 * 4 + i % 4) * kLanes + i / 4 % 2 * 32;
}

inline uint32_t block_of_a(MatrixShape shape, uint32_t block) {
  return (block & -(1u << shape.sharing)) + shape.shared_block;
}

// For bytes, whose sums are exact in a float.
inline void multiply_tiles(MatrixShape shape, const Elements& a, const Elements& b, float* sums) {
  using Eight = float __attribute__((vector_size(32)));
  const uint32_t side = shape.side, per_lane = shape.per_lane(), groups = shape.depth / per_lane;
  for (uint32_t block = 0; block < shape.blocks; ++block) {
    for (uint32_t tile = 0; tile < side * side / 64; ++tile) {
      const uint32_t i = 4 * tile % side, j = 4 * tile / side * 16;
      auto* const corner = reinterpret_cast<Eight*>(sums + start_of_row(side, block, i) + j);
      Eight total[4][2];
#pragma GCC unroll 8
      for (int at = 0; at < 8; ++at) total[at / 2][at % 2] = corner[at / 2 * 8 + at % 2];
      for (uint32_t group = 0; group < groups; ++group) {
        for (uint32_t index = 0; index < per_lane; ++index) {
          const float* left = &a.of[index][(group + block_of_a(shape, block)) * side + i];
          const auto* right =
              reinterpret_cast<const Eight*>(&b.of[index][(group + block) * side + j]);
#pragma GCC unroll 8
          for (int at = 0; at < 8; ++at) total[at / 2][at % 2] += left[at / 2] * right[at % 2];
        }
      }
#pragma GCC unroll 8
      for (int at = 0; at < 8; ++at) corner[at / 2 * 8 + at % 2] = total[at / 2][at % 2];
    }
  }
}

inline void multiply_fused(MatrixShape shape, const Elements& a, const Elements& b, float* sums) {
  const uint32_t side = shape.side, per_lane = shape.per_lane();
  for (uint32_t block = 0; block < shape.blocks; ++block) {
    for (uint32_t k = 0; k < shape.depth; ++k) {
      const float* left = &a.of[k % per_lane][(k / per_lane + block_of_a(shape, block)) * side];
      const float* right = &b.of[k % per_lane][(k / per_lane + block) * side];
      for (uint32_t i = 0; i < side; ++i) {
        float* const row = sums + start_of_row(side, block, i);
#pragma GCC ivdep
        for (uint32_t j = 0; j < side; ++j) row[j] = std::fma(left[i], right[j], row[j]);
      }
    }
  }
}

struct Factors {
  Factors(const Elements& values, Element element, MatrixShape shape) {
    const int least = element == Element::F16   ? -14
                      : element == Element::Fp8 ? -7 + int(shape.is_ocp)
                      : element == Element::Bf8 ? -15 + int(shape.is_ocp)
                                                : -126;
    int32_t most = 0;
    for (uint32_t index = 0; index < shape.per_lane(); ++index) {
      for (int lane = 0; lane < kLanes; ++lane) {
        const Factor factor = Factor::of(values.of[index][lane], least);
        significands[index][lane] = factor.significand, exponents[index][lane] = factor.exponent;
        most = std::max(most, factor.exponent);
      }
    }
    largest_exponent = most;
  }

  FactorLine line(MatrixShape shape, uint32_t block, uint32_t k) const {
    const uint32_t index = k % shape.per_lane(),
                   first = (k / shape.per_lane() + block) * shape.side;
    return {&significands[index][first], &exponents[index][first]};
  }

  alignas(64) float significands[kMostPerLane][kLanes];
  alignas(64) int32_t exponents[kMostPerLane][kLanes];
  int32_t largest_exponent;
};

// A product that is no finite float decides the sum.
__attribute__((noinline)) void add_infinities(MatrixShape shape, const Elements& a,
                                              const Elements& b, uint32_t block, uint32_t k,
                                              float* sums) {
  const uint32_t side = shape.side, index = k % shape.per_lane(), group = k / shape.per_lane();
  for (uint32_t i = 0; i < side; ++i) {
    for (uint32_t j = 0; j < side; ++j) {
      const float product = a.of[index][(group + block_of_a(shape, block)) * side + i] *
                            b.of[index][(group + block) * side + j];
      if (!std::isfinite(product)) sums[start_of_row(side, block, i) + j] += product;
    }
  }
}

template <int width>
inline void multiply_aligned(MatrixShape shape, const Elements& a, const Elements& b, float* sums) {
  constexpr uint32_t kBlockBytes = 16;
  const Factors left(a, Element(shape.a), shape), right(b, Element(shape.b), shape);
  const bool may_overflow = left.largest_exponent + right.largest_exponent >= 127;
  const uint32_t count = std::min<uint32_t>(kBlockBytes / bytes_of(Element(shape.a)), shape.depth);
  const bool of_bytes = count == kBlockBytes;  // their even and odd products are summed apart
  for (uint32_t block = 0; block < shape.blocks; ++block) {
    for (uint32_t first = 0; first < shape.depth; first += count) {
      FactorLine rows[kBlockBytes], columns[kBlockBytes];
      for (uint32_t k = 0; k < count; ++k) {
        if (may_overflow) add_infinities(shape, a, b, block, first + k, sums);
        rows[k] = left.line(shape, block_of_a(shape, block), first + k);
        columns[k] = right.line(shape, block, first + k);
      }
      for (uint32_t i = 0; i < shape.side; ++i) {
        for (uint32_t j = 0; j < shape.side; j += width) {
          Dots<width> dots, odd;
          dots.sum(rows, columns, count, 1 + of_bytes, i, j);
          if (of_bytes) odd.sum(rows + 1, columns + 1, count - 1, 2, i, j), dots.add(odd);
          dots.add_to(sums + start_of_row(shape.side, block, i) + j, of_bytes);
        }
      }
    }
  }
}

// Every lane takes part, whatever EXEC says.
void run_matrix(Wave& wave, const Instruction& in) {
  const auto shape = bit_cast<MatrixShape>(in.mode);
  Elements a, b;
  unpack(wave.words(in.src[0].reg), Element(shape.a), shape, a);
  unpack(wave.words(in.src[1].reg), Element(shape.b), shape, b);

  const uint32_t count = shape.result_dwords() * kLanes;
  uint32_t* const result = wave.words(in.dst.reg);
  if (!in.src[2].is_vector()) {
    std::fill_n(result, count, uint32_t(wave.scalar(in.src[2])));
  } else if (in.src[2].reg != in.dst.reg) {
    std::memmove(result, wave.words(in.src[2].reg), count * sizeof *result);
  }

  // A sum of 64 products of bytes is exact in a float.
  alignas(64) float whole_sums[kMostResults];
  const bool is_integer = Element(shape.a) == Element::I8;
  if (is_integer) std::fill_n(whole_sums, count, 0);
  float* const sums = is_integer ? whole_sums : reinterpret_cast<float*>(result);
  if (Element(shape.a) == Element::F32 || (is_integer && shape.side == 4)) {
    multiply_fused(shape, a, b, sums);
  } else if (is_integer) {
    multiply_tiles(shape, a, b, sums);
  } else {
    shape.side == 4 ? multiply_aligned<4>(shape, a, b, sums)
                    : multiply_aligned<16>(shape, a, b, sums);
  }
  for (uint32_t at = 0; is_integer && at < count; ++at) result[at] += i32(whole_sums[at]);
}

// 16x16x4 in fp64, where row i of D is in register pair i / 4.
void run_double_matrix(Wave& wave, const Instruction& in) {
  const auto at = [&](const Operand& matrix, int pair, int lane) {
    return matrix.is_vector() ? read_lane<double>(wave.words(matrix.reg + 2 * pair), lane, 0)
                              : bit_cast<double>(wave.scalar(matrix));
  };
  double sums[4 * kLanes];
  for (int place = 0; place < 4 * kLanes; ++place) {
    double& sum = sums[place] = at(in.src[2], place / kLanes, place % kLanes);
    for (int k = 0; k < 4; ++k) {
      sum = std::fma(at(in.src[0], 0, 16 * k + place / 16), at(in.src[1], 0, 16 * k + place % 16),
                     sum);
    }
  }
  for (int place = 0; place < 4 * kLanes; ++place) {
    Result<double>::write({wave.words(in.dst.reg + place / kLanes * 2)}, place % kLanes,
                          sums[place]);
  }
}

}  // namespace

Handler matrix_handler(MatrixShape shape) {
  return Element(shape.a) == Element::F64 ? run_double_matrix : vectorised<run_matrix>();
}

}  // namespace kernelproof::sim::cdna
