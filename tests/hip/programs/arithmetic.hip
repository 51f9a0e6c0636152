// The same expressions, compiled for the host and for the device, must agree on edge values and on
// random ones. The compiler knows what each instruction does, so this referees the simulator's.
#include <cmath>
#include <random>
#include <vector>

#include "expect.h"

#define BOTH __host__ __device__ __forceinline__
#define SAME(...) results.add(__LINE__, (__VA_ARGS__))
#define NEAR(ulps, ...) results.add(__LINE__, (__VA_ARGS__), ulps)

constexpr int kInputs = 4096, kMostResults = 96;

struct Result {
  uint64_t bits;
  int line, ulps;
};

struct Results {
  Result* next;

  template <typename T>
  BOTH void add(int line, T value, int ulps = 0) {
    uint64_t bits = 0;
    __builtin_memcpy(&bits, &value, sizeof value);
    if constexpr (std::is_scalar_v<T> || sizeof(T) == 2) {
      if constexpr (!std::is_integral_v<T> && std::is_convertible_v<T, double>) {
        if (value != value) bits = ~0ull;  // any NaN will do
      }
    }
    *next++ = {bits, line, ulps};
  }
};

template <typename T>
struct Integers {
  using Input = T;
  using U = std::make_unsigned_t<T>;

  static BOTH void run(Results& results, T a, T b, T c) {
    const int count = b & (8 * sizeof(T) - 1);
    const T divisor = b == 0 || b == T(-1) ? 3 : b;
    T sum;
    SAME(T(a + b)), SAME(T(a - b)), SAME(T(5 - a)), SAME(T(a + b + c));
    SAME(T(a * b)), SAME(T(a * b + c));
    SAME(T(a / divisor)), SAME(T(a % divisor)), SAME(T(a / 7)), SAME(T(a % 1000));
    SAME(T(a << count)), SAME(T(a >> count)), SAME(T((a << 3) + c)), SAME(T((a << 5) | c));
    SAME(T((a + b) << 2)), SAME(T(a >> 3 & 15)), SAME(T(T(a << 2) >> 4));
    SAME(T(U(a) << count | U(a) >> (-count & (8 * sizeof(T) - 1))));
    SAME(T(a & b)), SAME(T(~(a ^ b))), SAME(T((a & b) | (~a & c))), SAME(T(a | b | c));
    SAME(T((a & b) | c)), SAME(T((a ^ b) + c)), SAME(T((a & ~b) ^ c)), SAME(T(~a | (b ^ c)));
    SAME(a < b), SAME(a <= b), SAME(a == b), SAME(a != c), SAME(a > 100), SAME(a >= c);
    SAME(std::min(a, b)), SAME(std::max(std::max(a, b), c)), SAME(std::min(std::min(a, b), c));
    SAME(std::min<T>(std::max<T>(a, 3), 60)), SAME(T(a < 0 ? -a : a)),
        SAME(T(a > b ? a - b : b - a));
    SAME(__builtin_add_overflow(a, b, &sum)), SAME(__builtin_sub_overflow(a, b, &sum));
    SAME(__builtin_mul_overflow(a, b, &sum)), SAME(T(a + (b < c))), SAME(T(a - (b < c)));
    SAME(__builtin_popcountll(U(a))), SAME(a ? __builtin_clzll(U(a)) : -1);
    SAME(a ? __builtin_ctzll(a) : -1), SAME(__builtin_bitreverse64(a)), SAME(__builtin_bswap32(a));
    SAME(int64_t(a) * int64_t(b) + int64_t(c)), SAME(uint64_t(uint32_t(a)) * uint32_t(b) >> 32);
    SAME((a & 0xFFFFFF) * (b & 0xFFFFFF)), SAME(int8_t(a >> 4) * int16_t(b) + c);
    SAME(float(a)), SAME(double(a)), SAME(float(uint8_t(a >> 6)));
    if constexpr (sizeof(T) >= 4) {
      SAME(__builtin_elementwise_add_sat(a, b)), SAME(__builtin_elementwise_sub_sat(a, b));
      SAME(float(uint8_t(a >> 8)) + float(uint8_t(a >> 16)) - float(uint8_t(a >> 24)));
    }
  }
};

template <typename T>
struct Packed {
  using Input = uint32_t;
  using V = Vector<T, 4 / sizeof(T)>;

  static BOTH void run(Results& results, uint32_t x, uint32_t y, uint32_t z) {
    const auto add = [&](int line, V value) {
      results.add(line, __builtin_bit_cast(uint32_t, value));
    };
    const V a = __builtin_bit_cast(V, x), b = __builtin_bit_cast(V, y),
            c = __builtin_bit_cast(V, z);
    add(__LINE__, a + b), add(__LINE__, a - b), add(__LINE__, a * b + c), add(__LINE__, a + T(3));
    add(__LINE__, a << (b & T(7))), add(__LINE__, a >> (b & T(7))), add(__LINE__, a * b.x);
    add(__LINE__, __builtin_elementwise_min(a, b)), add(__LINE__, __builtin_elementwise_max(a, c));
    add(__LINE__, __builtin_elementwise_add_sat(a, b)), add(__LINE__, a < b ? a : c);
    if constexpr (sizeof(T) == 2) add(__LINE__, a.yx - b), add(__LINE__, V{a.y, b.x});
    if constexpr (sizeof(T) == 1) add(__LINE__, a.wzxy), add(__LINE__, V{a.y, b.x, 0, b.w});
    int dot = z;
    for (unsigned i = 0; i < 4 / sizeof(T); ++i) dot += a[i] * b[i];
    SAME(dot);
  }
};

template <typename T>
struct Floats {
  using Input = T;
  using Wide = std::conditional_t<sizeof(T) == 8, double, float>;

  static BOTH void run(Results& results, T a, T b, T c) {
    const Wide x = a, y = b, z = c;
    const auto unsigned_zero = [](T value) { return value == 0 ? T(0) : value; };
    SAME(T(a + b)), SAME(T(a - b)), SAME(T(a * b)), SAME(T(a / b)), SAME(T(T(1) - c));
    SAME(T(-a * __builtin_elementwise_abs(b))), SAME(T(a * T(0.5))), SAME(T(a + T(1234.5)));
    SAME(__builtin_elementwise_fma(x, y, z)), SAME(__builtin_elementwise_fma(x, Wide(3.25), -z));
    SAME(__builtin_elementwise_fma(x, y, Wide(17.5))), SAME(__builtin_elementwise_copysign(a, b));
    SAME(unsigned_zero(__builtin_elementwise_minnum(a, b)));
    SAME(unsigned_zero(__builtin_elementwise_maxnum(__builtin_elementwise_maxnum(a, b), c)));
    SAME(unsigned_zero(
        __builtin_elementwise_minnum(__builtin_elementwise_maxnum(T(a * b), T(0)), T(1))));
    SAME(a < b), SAME(!(a <= b)), SAME(a == b), SAME(a != c), SAME(a >= T(4)), SAME(a > b ? a : c);
    SAME(__builtin_isnan(a)), SAME(__builtin_isinf(a)), SAME(__builtin_isnormal(a));
    SAME(__builtin_isfpclass(a, 0x90)), SAME(__builtin_isfpclass(a, 0x2C));
    SAME(T(std::floor(x))), SAME(T(std::ceil(x))), SAME(T(std::trunc(x))), SAME(T(std::rint(x)));
    SAME(T(std::round(x))), SAME(T(std::sqrt(x))),
        SAME(std::ldexp(x, int(std::fabs(y) < 400 ? y : 0)));
    SAME(float(a)), SAME(double(a)), SAME(_Float16(float(a))), SAME(float(__bf16(float(a) * 3)));
    SAME(std::fabs(x) < 2e9 ? int(a) : 0), SAME(x >= 0 && x < 4e9 ? unsigned(a) : 0);
    SAME(std::fabs(x) < 9e18 ? int64_t(a) : 0), SAME(std::fabs(x) < 3e4 ? short(a) : 0);

    using Pair = Vector<T, 2>;
    const Pair first = {a, b}, second = {c, a}, sum = first.yx + second,
               product = -first * second.x;
    SAME(sum.x), SAME(sum.y), SAME(product.x), SAME(product.y);
    const Pair doubled = sum * T(2), shifted = product + Pair{T(1), T(0)};
    SAME(doubled.x), SAME(doubled.y), SAME(shifted.x), SAME(shifted.y);
  }
};

// The device's library is built from the approximate instructions.
template <typename T>
struct Library {
  using Input = T;

  static BOTH void run(Results& results, T a, T b, T) {
    int exponent = 0;
    NEAR(2, std::exp(a)), NEAR(2, std::exp2(a));
    NEAR(3, std::log(a)), NEAR(3, std::log2(a));
    NEAR(3, std::sin(a)), NEAR(3, std::cos(a));
    NEAR(4, std::tanh(a)), NEAR(4, std::erf(a));
    NEAR(4, std::atan2(a, b));
    NEAR(4, std::pow(a, b));
    SAME(std::fmod(a, b));
    SAME(std::frexp(a, &exponent)), SAME(std::isfinite(a) ? exponent : 0);
  }
};

template <typename Family, typename T = typename Family::Input>
__global__ void in_lanes(Result* out, const T* in) {
  const int at = blockIdx.x * blockDim.x + threadIdx.x;
  Results results{out + at * kMostResults};
  Family::run(results, in[3 * at], in[3 * at + 1], in[3 * at + 2]);
}

// What a whole wave shares is computed by the scalar unit.
template <typename Family, typename T = typename Family::Input>
__global__ void in_waves(Result* __restrict__ out, const T* __restrict__ in) {
  Results results{out + blockIdx.x * kMostResults};
  Family::run(results, in[3 * blockIdx.x], in[3 * blockIdx.x + 1], in[3 * blockIdx.x + 2]);
}

template <typename T>
T some_value(std::mt19937_64& random) {
  const uint64_t bits = random();
  if constexpr (std::is_integral_v<T>) {
    const T power = T(1ull << bits % (8 * sizeof(T))),
            choices[] = {T(bits >> 8), T(random()),  T(bits % 9 - 4),
                         power,        T(power - 1), T(-power)};
    return choices[random() % std::size(choices)];
  } else {
    const double edges[] = {0,    -0.0,  1,      -1,   0.5,      2.5,       65504,
                            1e-7, 1e-40, 1e-310, 3e38, INFINITY, -INFINITY, NAN};
    const double normal = std::normal_distribution()(random);
    const double choices[] = {edges[bits % std::size(edges)], normal, 30 * normal,
                              std::ldexp(normal, int(bits % 280) - 140)};
    return T(choices[random() % std::size(choices)]);
  }
}

template <typename Family, bool kInWaves = false>
void compare(const char* name) {
  using T = typename Family::Input;
  const int count = kInWaves ? kInputs / 8 : kInputs;
  std::mt19937_64 random(1);
  T* in = shared_array<T>(3 * count);
  for (int at = 0; at < 3 * count; ++at) in[at] = some_value<T>(random);
  Result* out = shared_array<Result>(count * kMostResults);
  if constexpr (kInWaves) {
    in_waves<Family><<<count, 1>>>(out, in);
  } else {
    in_lanes<Family><<<count / 64, 64>>>(out, in);
  }
  OK(hipDeviceSynchronize());

  for (int at = 0; at < count; ++at) {
    Result expected[kMostResults];
    Results results{expected};
    const T* own = in + 3 * at;
    Family::run(results, own[0], own[1], own[2]);
    EXPECT(results.next <= expected + kMostResults);
    for (const Result* due = expected; due != results.next; ++due) {
      const uint64_t found = out[at * kMostResults + (due - expected)].bits;
      if (std::max(found, due->bits) - std::min(found, due->bits) <= uint64_t(due->ulps)) continue;
      if (failures++ < 20) {
        std::printf("%s, line %d, result %d, of %.17g %.17g %.17g: %lx, expected %lx\n", name,
                    due->line, int(due - expected), double(own[0]), double(own[1]), double(own[2]),
                    found, due->bits);
      }
    }
  }
}

#define COMPARE(...) compare<__VA_ARGS__>(#__VA_ARGS__)

int main() {
  COMPARE(Integers<int8_t>), COMPARE(Integers<int16_t>), COMPARE(Integers<uint16_t>);
  COMPARE(Integers<int32_t>), COMPARE(Integers<uint32_t>);
  COMPARE(Integers<int64_t>), COMPARE(Integers<uint64_t>);
  COMPARE(Integers<int32_t>, true), COMPARE(Integers<uint32_t>, true),
      COMPARE(Integers<int64_t>, true);
  COMPARE(Packed<int8_t>), COMPARE(Packed<uint8_t>), COMPARE(Packed<int16_t>),
      COMPARE(Packed<uint16_t>);
  COMPARE(Floats<_Float16>), COMPARE(Floats<float>), COMPARE(Floats<double>);
  COMPARE(Library<float>), COMPARE(Library<double>);
  return failures != 0;
}
