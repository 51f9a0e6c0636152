// CUTLASS's warp-specialised product, in a cluster of four blocks and on sizes that no tile
// divides. FACTOR, ORDER and SCHEDULE choose it. The factors are small integers, so the result is
// exact.
#include <cutlass/cutlass.h>
#include <cutlass/gemm/device/gemm_universal_adapter.h>

#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/kernel/gemm_universal.hpp>

#include "expect.h"

using namespace cutlass;
using Factor = FACTOR;
using Order = layout::ORDER;  // of B
using Chip = arch::Sm90;
using Unit = arch::OpClassTensorOp;
using Piece = cute::Shape<cute::_128, cute::_64, cute::_64>;
using Blocks = cute::Shape<cute::_2, cute::_2, cute::_1>;
using Schedule = gemm::SCHEDULE;
constexpr int kPerChunk = 16 / sizeof(Factor), kRows = 400, kColumns = 176, kDepth = 336;

using Ending = epilogue::collective::CollectiveBuilder<
    Chip, Unit, Piece, Blocks, epilogue::collective::EpilogueTileAuto, float, float, half_t,
    layout::RowMajor, 8, half_t, layout::RowMajor, 8,
    std::conditional_t<std::is_base_of_v<gemm::KernelTmaWarpSpecializedCooperative, Schedule>,
                       epilogue::TmaWarpSpecializedCooperative,
                       epilogue::TmaWarpSpecialized>>::CollectiveOp;
using Loop =
    gemm::collective::CollectiveBuilder<Chip, Unit, Factor, layout::RowMajor, kPerChunk, Factor,
                                        Order, kPerChunk, float, Piece, Blocks,
                                        gemm::collective::StageCount<3>, Schedule>::CollectiveOp;
using Gemm = gemm::kernel::GemmUniversal<cute::Shape<int, int, int>, Loop, Ending>;

template <class T>
T* small_integers(int count) {
  T* values;
  OK(cudaMallocManaged(&values, count * sizeof(T)));
  for (int at = 0; at < count; ++at) values[at] = T(float(std::rand() % 5 - 2));
  return values;
}

int main() {
  constexpr bool kByRows = std::is_same_v<Order, layout::RowMajor>;
  const Factor *a = small_integers<Factor>(kRows * kDepth),
               *b = small_integers<Factor>(kDepth * kColumns);
  half_t *c = small_integers<half_t>(kRows * kColumns),
         *d = small_integers<half_t>(kRows * kColumns);
  Gemm::StrideB of_b{};
  cute::get<kByRows>(of_b) = kByRows ? kColumns : kDepth;
  const Gemm::StrideD of_d{kColumns, {}, 0};
  Gemm::Arguments arguments{gemm::GemmUniversalMode::kGemm,
                            {kRows, kColumns, kDepth},
                            {a, {kDepth, {}, 0}, b, of_b},
                            {{1, 3}, c, of_d, d, of_d}};
  arguments.hw_info.sm_count = 8;  // so that each block has several tiles
  gemm::device::GemmUniversalAdapter<Gemm> product;
  EXPECT(product.can_implement(arguments) == Status::kSuccess);
  EXPECT(product(arguments) == Status::kSuccess);
  OK(cudaDeviceSynchronize());

  for (int at = 0; at < kRows * kColumns; ++at) {
    const int row = at / kColumns, column = at % kColumns;
    float due = 3 * float(c[at]);
    for (int k = 0; k < kDepth; ++k) {
      due += float(a[row * kDepth + k]) *
             float(b[kByRows ? k * kColumns + column : column * kDepth + k]);
    }
    EXPECT(float(d[at]) == due);
  }
}
