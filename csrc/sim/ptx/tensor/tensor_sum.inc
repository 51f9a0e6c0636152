// The rule for KP_WIDTH lanes of a result register at a time, in floats and 32-bit integers.

constexpr int kWidth = KP_WIDTH;
using Words = int32_t __attribute__((vector_size(4 * kWidth), aligned(4)));
using Floats = float __attribute__((vector_size(4 * kWidth), aligned(4)));
using Shorts = int16_t __attribute__((vector_size(4 * kWidth), aligned(4)));
using Four = int32_t __attribute__((vector_size(16), aligned(4)));

// Exponents that no sum of two can disguise.
constexpr int16_t kOfZero = -4000, kNotFinite = 12000;
// With the largest exponent in this range, a product that a float does not hold is truncated away.
constexpr int kLowest = -100, kHighest = 120;

template <class Vector>
inline Vector greater(Vector a, Vector b) {
  return a > b ? a : b;
}

// The same four words for each group of lanes.
inline Words repeated(const Four& four) {
#if KP_WIDTH == 16
  return Words(_mm512_maskz_broadcast_i32x4(0xFFFF, __m128i(four)));
#elif KP_WIDTH == 8
  return Words(_mm256_broadcastsi128_si256(__m128i(four)));
#else
  return four;
#endif
}

// Gives each lane the word of that member of its group.
inline Words of_member(Words words, int member) {
  static constexpr int32_t kGroups[] = {0, 0, 0, 0, 4, 4, 4, 4, 8, 8, 8, 8, 12, 12, 12, 12};
  Words groups;
#pragma GCC unroll 16
  for (int lane = 0; lane < kWidth; ++lane) groups[lane] = kGroups[lane] + member;
  return __builtin_shuffle(words, groups);
}

inline Floats widened(Words halves) {
#if KP_WIDTH == 16
  return Floats(_mm512_maskz_cvtph_ps(0xFFFF, _mm512_maskz_cvtepi32_epi16(0xFFFF, __m512i(halves))));
#else
  const Floats normal = Floats(((halves & 0x7FFF) << 13) + 0x38000000);
  const Floats subnormal = normal + normal - 0x1p-14f;
  return Floats(Words(subnormal < normal ? subnormal : normal) | (halves & 0x8000) << 16);
#endif
}

inline Floats toward_zero(Words units) {
#if KP_WIDTH == 16
  return Floats(_mm512_maskz_cvt_roundepi32_ps(0xFFFF, __m512i(units),
                                               _MM_FROUND_TO_ZERO | _MM_FROUND_NO_EXC));
#else
  const Floats nearest = __builtin_convertvector(units, Floats);
  const Words excess = __builtin_convertvector(nearest, Words) - units;
  return Floats(Words(nearest) + ((excess != 0) & ((excess ^ units) >= 0)));
#endif
}

inline bool has_sign(Words words) {
#if KP_WIDTH == 16
  return _mm512_movepi32_mask(__m512i(words));
#else
  int32_t any = 0;
  for (int lane = 0; lane < kWidth; ++lane) any |= words[lane];
  return any < 0;
#endif
}

// Each word holds one factor or two, and so two exponents.
struct Factors {
  Words values[2], exponents;
};

template <Type type>
__attribute__((always_inline)) inline Factors unpacked(Words words) {
  constexpr int16_t kMantissa = type == Type::F16 ? 10 : 7, kBias = type == Type::F16 ? 15 : 127;
  Factors factors;
  if (type == Type::F16) {
    factors.values[0] = Words(widened(words)), factors.values[1] = Words(widened(words >> 16));
  } else if (type == Type::BF16) {
    factors.values[0] = words << 16, factors.values[1] = words & ~0xFFFF;
  } else {
    factors.values[0] = words & ~0x1FFF;
    words = (words & ~0xFFFF) | (((words & 0xE000) != 0) & 0x10000);
  }
  const Shorts magnitudes = Shorts(words) & 0x7FFF, fields = magnitudes >> kMantissa;
  const Shorts finite = greater(fields, Shorts{} + 1) - kBias;
  factors.exponents =
      Words(magnitudes == 0 ? Shorts{} + kOfZero
                            : fields == int16_t{2 * kBias + 1} ? Shorts{} + kNotFinite : finite);
  return factors;
}

// A slab of B, by the parity of the column and the member that holds the word, then by the pair of
// columns.
struct Columns {
  alignas(64) Four values[2][2 * kMembers], exponents[2 * kMembers];
};

template <Type type>
inline void turn(const uint32_t* lanes, Columns& columns) {
  alignas(64) Words turned[kLanes / kWidth];
#if KP_WIDTH == 16
  const Words* const halves = reinterpret_cast<const Words*>(lanes);
  constexpr Words kEven{0, 8, 16, 24, 1, 9, 17, 25, 2, 10, 18, 26, 3, 11, 19, 27};
  turned[0] = __builtin_shuffle(halves[0], halves[1], kEven);
  turned[1] = __builtin_shuffle(halves[0], halves[1], kEven + kMembers);
#else
#pragma GCC unroll 2
  for (int parity = 0; parity < 2; ++parity) {
    const Four* const from = reinterpret_cast<const Four*>(lanes) + parity;
    Four* const to = reinterpret_cast<Four*>(turned) + parity * kMembers;
#pragma GCC unroll 2
    for (int pair = 0; pair < 2; ++pair) {
      const Four order = Four{0, 4, 1, 5} + 2 * pair;
      const Four first = __builtin_shuffle(from[0], from[2], order),
                 second = __builtin_shuffle(from[4], from[6], order);
      to[2 * pair] = __builtin_shuffle(first, second, Four{0, 1, 4, 5});
      to[2 * pair + 1] = __builtin_shuffle(first, second, Four{2, 3, 6, 7});
    }
  }
#endif
#pragma GCC unroll 2
  for (int at = 0; at < kLanes / kWidth; ++at) {
    const Factors factors = unpacked<type>(turned[at]);
    reinterpret_cast<Words*>(columns.exponents)[at] = factors.exponents;
    reinterpret_cast<Words*>(columns.values[0])[at] = factors.values[0];
    if (type != Type::TF32) reinterpret_cast<Words*>(columns.values[1])[at] = factors.values[1];
  }
}

inline Floats power_of_two(Words exponent) { return Floats((exponent + 127) << 23); }

__attribute__((noinline)) Floats nearest_halves(Floats truncated, Words units, Floats unit) {
  const Words inexact = __builtin_convertvector(truncated, Words) != units;
  Floats sums = Floats(Words(truncated) | (inexact & 1)) * unit;
  for (int lane = 0; lane < kWidth; ++lane) sums[lane] = Half::widen(Half::narrow(sums[lane])) + 0;
  return sums;
}

// Adds one block to the sums of the even and the odd columns. Sets the sign of `rare` in the lanes
// whose results it gets wrong.
template <Type type, int slabs, bool gives_halves>
__attribute__((always_inline)) inline void add_block(const Factors* a, const Columns* b, SumRule rule, Floats* sums, Words& rare) {
  Shorts largest[2] = {Shorts{} + kOfZero, Shorts{} + kOfZero};
#pragma GCC unroll 8
  for (int word = 0; word < slabs * kMembers; ++word) {
    const int slab = word / kMembers, member = word % kMembers;
    const Shorts left = Shorts(of_member(a[slab].exponents, member));
#pragma GCC unroll 2
    for (int parity = 0; parity < 2; ++parity) {
      const Shorts right = Shorts(repeated(b[slab].exponents[parity * kMembers + member]));
      largest[parity] = greater<Shorts>(largest[parity], left + right);
    }
  }

  Words exponents[2], units[2] = {};
  Floats scales[2];
#pragma GCC unroll 2
  for (int parity = 0; parity < 2; ++parity) {
    const Words pairs = Words(largest[parity]);
    const Words of_products = greater<Words>(pairs << 16, pairs) >> 16;
    const Words of_sum = greater<Words>((Words(sums[parity]) >> 23 & 0xFF) - 127,
                                        Words{} + (gives_halves ? -14 : -126));
    const Words exponent = sums[parity] == 0 ? of_products : greater(of_products, of_sum);
    const Words in_range = greater<Words>(exponent, Words{} + std::max(rule.least_exponent(), kLowest));
    const Words too_low = gives_halves ? Words{} : (exponent - kLowest) & (kOfZero / 2 - exponent);
    rare |= too_low | (kHighest - exponent);
    exponents[parity] = in_range - int32_t{rule.fraction_bits};
    scales[parity] = power_of_two(-exponents[parity]);
  }

#pragma GCC unroll 16
  for (int k = 0; k < slabs * kMembers * (type == Type::TF32 ? 1 : 2); ++k) {
    const int member = k % kMembers, slab = k / kMembers % slabs, half = k / kMembers / slabs;
    const Floats left = Floats(of_member(a[slab].values[half], member));
#pragma GCC unroll 2
    for (int parity = 0; parity < 2; ++parity) {
      const Floats right = Floats(repeated(b[slab].values[half][parity * kMembers + member]));
      units[parity] += __builtin_convertvector(left * right * scales[parity], Words);
    }
  }

#pragma GCC unroll 2
  for (int parity = 0; parity < 2; ++parity) {
    const Words own = __builtin_convertvector(sums[parity] * scales[parity], Words);
    const Words total = units[parity] + own;
    if (slabs > 1) rare |= (total ^ own) & (total ^ units[parity]);  // it overflowed
    if (slabs > 1) rare |= (total + 128) & ~total;                   // or nearly
    const Floats unit = power_of_two(exponents[parity]);
    sums[parity] = gives_halves ? nearest_halves(toward_zero(total), total, unit)
                                     : toward_zero(total) * unit;
  }
}

template <Type type, int slabs_in_block, bool gives_halves>
void product(const Fragments& matrices, SumRule rule) {
  Columns b[2];
  for (int slab = 0; slab < matrices.slabs; ++slab) turn<type>(matrices.b[slab], b[slab]);

  constexpr int kParts = kLanes / kWidth;
  alignas(64) Floats results[2][kParts][2];
  Words rare{};
#pragma GCC unroll 2
  for (int tile = 0; tile < 2; ++tile) {
#pragma GCC unroll 2
    for (int part = 0; part < kParts; ++part) {
#pragma GCC unroll 2
      for (int parity = 0; parity < 2; ++parity) {
        results[tile][part][parity] =
            reinterpret_cast<const Floats*>(matrices.c[2 * tile + parity])[part];
      }
    }
  }
  // The parts of one block do not wait for each other.
  for (int first = 0; first < matrices.slabs; first += slabs_in_block) {
    for (int tile = 0; tile < 2; ++tile) {
      for (int part = 0; part < kParts; ++part) {
        Factors a[slabs_in_block];
#pragma GCC unroll 2
        for (int slab = 0; slab < slabs_in_block; ++slab) {
          a[slab] =
              unpacked<type>(reinterpret_cast<const Words*>(matrices.a[first + slab][tile])[part]);
        }
        add_block<type, slabs_in_block, gives_halves>(a, b + first, rule, results[tile][part], rare);
      }
    }
  }

  for (int at = 0, end = has_sign(rare) ? 4 * kLanes : 0; at < end; ++at) {
    const int index = at / kLanes, lane = at % kLanes;
    if (rare[lane % kWidth] >= 0) continue;
    results[index / 2][lane / kWidth][index % 2][lane % kWidth] =
        one_result(type, matrices, rule, index, lane);
  }
#pragma GCC unroll 4
  for (int index = 0; index < 4; ++index) {
#pragma GCC unroll 2
    for (int part = 0; part < kParts; ++part) {
      reinterpret_cast<Floats*>(matrices.d[index])[part] = results[index / 2][part][index % 2];
    }
  }
}

template <Type type, bool gives_halves = false>
TensorProduct product_of(int slabs) {
  return slabs == 1 ? product<type, 1, gives_halves> : product<type, 2, gives_halves>;
}

TensorProduct product_of(Type factors, SumRule rule, int slabs) {
  slabs = std::min<int>(slabs, rule.block_slabs);
  if (rule.gives_halves) return product_of<Type::F16, true>(slabs);
  return factors == Type::F16    ? product_of<Type::F16>(slabs)
         : factors == Type::BF16 ? product_of<Type::BF16>(slabs)
                                 : product_of<Type::TF32>(slabs);
}

#undef KP_WIDTH
