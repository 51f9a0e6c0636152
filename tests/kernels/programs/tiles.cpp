// Prints what the tiles make of a few products, and what a lease leaves of another user's tiles.
#include "cpu/matrix/tiles.h"

#include <cstdio>

#include "cpu/features.h"

using namespace kp::cpu::KP_ISA;

// Of row 2 of `a` and column 3 of `b`, which start with these elements, added to `sum`.
float product(float sum, std::initializer_list<float> a, std::initializer_list<float> b) {
  uint16_t rows[16][32] = {}, columns[16][16][2] = {};
  float sums[16][16] = {};
  for (size_t k = 0; k < a.size(); ++k) {
    rows[2][k] = bit_cast<uint32_t>(a.begin()[k]) >> 16;
    columns[k / 2][3][k % 2] = bit_cast<uint32_t>(b.begin()[k]) >> 16;
  }
  sums[2][3] = sum;
  const tiles::Lease lease;
  tiles::load<0>(sums, 64), tiles::load<1>(rows, 64), tiles::load<2>(columns, 64);
  tiles::multiply_add<0, 1, 2>();
  tiles::store<0>(sums, 64);
  return sums[2][3];
}

int main() {
#ifndef KP_TILE_TWIN
  if (!kp::cpu::may_use_amx()) return 1;
#endif
  std::printf("%a\n", product(1, {2, 3, 5}, {7, 11, 13}));
  std::printf("%a\n", product(0, {0x1p-130f}, {0x1p100f}));
  std::printf("%a\n", product(0, {0x1p-100f}, {0x1p-30f}));
  std::printf("%a\n", product(1, {1, 1}, {0x1p-24f, 0x1p-24f}));

  tiles::Configuration theirs{}, after{};
  tiles::save(after);
  std::printf("%a\n", 1.0 * after.palette);
  theirs.palette = 1, theirs.rows[5] = 3, theirs.row_bytes[5] = 8;
  tiles::configure(theirs);
  product(0, {}, {});
  tiles::save(after);
  std::printf("%a\n", 1.0 * (std::memcmp(&theirs, &after, sizeof after) == 0));
}
