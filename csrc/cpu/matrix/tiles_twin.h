// The instructions of tiles.h in plain C++, with the arithmetic of Intel's manual. It traps where a
// core would.
#pragma once

namespace kp::cpu::KP_ISA::tiles {

static_assert(kRowBytes == sizeof(Words));

struct State {
  Configuration configuration;
  uint32_t data[kCount][kRows][kLanes];
};

inline State& state() {
  thread_local State own{};
  return own;
}

inline auto& data_of(int tile) {
  const Configuration& now = state().configuration;
  if (now.palette != 1 || now.rows[tile] != kRows || now.row_bytes[tile] != kRowBytes) {
    __builtin_trap();
  }
  return state().data[tile];
}

// Palette 0 releases the tiles, whatever else is given.
inline void configure(const Configuration& from) {
  state() = {};
  if (from.palette == 0) return;
  bool is_valid = from.palette == 1;
  for (const uint8_t byte : from.reserved) is_valid &= byte == 0;
  for (int tile = 0; tile < 16; ++tile) {
    const int rows = from.rows[tile], bytes = from.row_bytes[tile];
    const bool fits = tile < kCount && rows <= kRows && bytes <= kRowBytes;
    is_valid &= rows && bytes ? fits : rows == bytes;
  }
  if (!is_valid) __builtin_trap();
  state().configuration = from;
}
inline void save(Configuration& to) { to = state().configuration; }

template <int kTile>
void clear() {
  std::memset(data_of(kTile), 0, kRows * kRowBytes);
}
template <int kTile>
[[gnu::noinline]] void load(const void* from, int64_t step) {
  for (int row = 0; row < kRows; ++row) {
    std::memcpy(data_of(kTile)[row], static_cast<const char*>(from) + row * step, kRowBytes);
  }
}
template <int kTile>
[[gnu::noinline]] void store(void* to, int64_t step) {
  for (int row = 0; row < kRows; ++row) {
    std::memcpy(static_cast<char*>(to) + row * step, data_of(kTile)[row], kRowBytes);
  }
}

KP_INLINE Floats flushed(Floats x) {
  const Words bits = bit_cast<Words>(x);
  const Ints is_normal = bit_cast<Ints>(0 - (bits & 0x7f800000)) >> 31;
  return bit_cast<Floats>(bits & (bit_cast<Words>(is_normal) | 0x80000000));
}

// The even products and the odd ones have a sum each, which join at the end. Every subnormal that
// comes in or goes out is 0.
[[gnu::noinline]] inline void multiply_add(int sums, int a, int b) {
  const auto half = [](Words pairs, int odd) KP_INLINE_LAMBDA {
    return flushed(bit_cast<Floats>(odd ? pairs & 0xffff0000 : pairs << 16));
  };
  Floats of_b[2][kRows];
  for (int k = 0; k < 2 * kRows; ++k) {
    of_b[k % 2][k / 2] = half(load_vector<Words>(data_of(b)[k / 2]), k % 2);
  }
  for (int m = 0; m < kRows; ++m) {
    Floats parts[2] = {};
    for (int odd = 0; odd < 2; ++odd) {
      const Floats of_a = half(load_vector<Words>(data_of(a)[m]), odd);
      for (int k = 0; k < kRows; ++k) {
        parts[odd] = flushed(fma(splat(of_a[k]), of_b[odd][k], parts[odd]));
      }
    }
    uint32_t* row = data_of(sums)[m];
    store_vector(row, flushed(flushed(load_vector<Floats>(row)) + flushed(parts[0] + parts[1])));
  }
}

template <int kSums, int kA, int kB>
void multiply_add() {
  static_assert(kSums != kA && kSums != kB && kA != kB);
  multiply_add(kSums, kA, kB);
}

}  // namespace kp::cpu::KP_ISA::tiles
