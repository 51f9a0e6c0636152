// Brings rows of 16-bit elements into shared memory while the block computes on other rows.
#pragma once

#include "gpu/any_row.h"

namespace kp::gpu {

// `Tile` is the platform's layout in shared memory, and `Transfer` its way to move a pack there.
template <typename Tile, typename Transfer, int kThreads>
class TileCopy {
  using P = Pack<Half>;  // or bfloat16: only the size matters

  // Eight neighbouring threads move one 128-byte line.
  static constexpr int kLine = 8, kLines = Tile::kPacks / kLine;
  static constexpr int kRowsAtOnce = kThreads / kLine;
  static constexpr int kPasses = (Tile::kRows + kRowsAtOnce - 1) / kRowsAtOnce;

 public:
  // A row's elements are `stride` bytes apart. Unless they are aligned, they move one by one.
  KP_DEVICE TileCopy(Tile& tile, bool aligned, int64_t stride = sizeof(Half))
      : tile_(tile), aligned_(aligned), stride_(stride) {}

  // The rows are of FP8, and so count as not aligned.
  template <typename T>
  KP_DEVICE void widen_to() {
    stride_ = std::is_same_v<T, Half> ? kFp8ToHalf : kFp8ToBFloat;
  }

  // No thread may still be reading the tile. A null row becomes zeros.
  KP_DEVICE void start(const char* const* rows) {
    if (!aligned_) return stride_ % 2 ? widen(rows) : gather(rows);
    each_pack([&](Transfer& transfer, int row, int pack) {
      transfer.start(tile_.at(row, pack), rows[row], pack * kPackBytes);
    });
  }

  // After this and a barrier, the tile is there.
  KP_DEVICE void finish() {
    if (aligned_) {
      each_pack(
          [&](Transfer& transfer, int row, int pack) { transfer.finish(tile_.at(row, pack)); });
    }
    Transfer::wait();
  }

 private:
  static constexpr int kFp8ToHalf = 1, kFp8ToBFloat = 3;  // no stride of 16-bit elements is odd

  KP_DEVICE void widen(const char* const* rows) const {
#pragma unroll 1
    for (unsigned i = threadIdx.x; i < Tile::kRows * Tile::kPacks; i += kThreads) {
      const int row = i / Tile::kPacks, pack = i % Tile::kPacks;
      const Eight x = load_fp8(rows[row] + 8 * pack, rows[row] ? 8 : 0);
      P widened;
#pragma unroll
      for (int j = 0; j < 8; j += 2) {
        widened.word[j / 2] =
            stride_ == kFp8ToHalf ? Half::pair(x[j], x[j + 1]) : BFloat::pair(x[j], x[j + 1]);
      }
      tile_.at(row, pack) = widened;
    }
  }

  template <typename Move>
  KP_DEVICE void each_pack(const Move& move) {
    if (kRowsAtOnce > Tile::kRows && threadIdx.x / kLine >= Tile::kRows) return;
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
#pragma unroll
      for (int line = 0; line < kLines; ++line) {
        move(transfers_[pass][line], pass * kRowsAtOnce + threadIdx.x / kLine,
             line * kLine + threadIdx.x % kLine);
      }
    }
  }

  // Neighbouring threads go along whichever axis is contiguous.
  KP_DEVICE void gather(const char* const* rows) const {
    const int64_t step = stride_ / static_cast<int>(sizeof(Half));
#pragma unroll 1
    for (unsigned i = threadIdx.x; i < Tile::kRows * Tile::kPacks; i += kThreads) {
      const int row = step == 1 ? i / Tile::kPacks : i % Tile::kRows;
      const int pack = step == 1 ? i % Tile::kPacks : i / Tile::kRows;
      const auto* from = reinterpret_cast<const Half*>(rows[row]);
      tile_.at(row, pack) =
          from ? P::load<false>(from + pack * P::kSize * step, P::kSize, step) : P{};
    }
  }

  Tile& tile_;
  bool aligned_;
  int64_t stride_;
  Transfer transfers_[kPasses][kLines];
};

}  // namespace kp::gpu
