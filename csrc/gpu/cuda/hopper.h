// An H100's asynchronous instructions.
#pragma once

#include <cuda.h>

#include <array>

#include "gpu/cuda/driver.h"
#include "gpu/pack.h"

namespace kp::gpu {

constexpr int kGroupThreads = 128, kGroupRows = 64;

enum class Float8 : uint8_t {};  // e4m3

// For boxes of `rows` rows of 128 bytes. The strides are in bytes. Returns false if there is no
// map.
inline bool describe_rows(CUtensorMap& map, const void* data, uint32_t element_bytes,
                          std::array<int64_t, 4> sizes, std::array<int64_t, 3> strides,
                          uint32_t rows) {
  for (int axis = 0; axis < 4; ++axis) {
    if (sizes[axis] < 1 || sizes[axis] > INT32_MAX) return false;
    if (axis == 0) continue;
    int64_t& stride = strides[axis - 1];
    if (sizes[axis] == 1) stride = kPackBytes;
    if (stride <= 0 || stride >> 40 || stride % kPackBytes) return false;
  }
  const uint32_t box[] = {128 / element_bytes, rows, 1, 1}, steps[] = {1, 1, 1, 1};
  const auto type =
      element_bytes == 1 ? CU_TENSOR_MAP_DATA_TYPE_UINT8 : CU_TENSOR_MAP_DATA_TYPE_UINT16;
  const auto encode = [&] {
    return call_driver("cuTensorMapEncodeTiled", &map, type, 4, data, sizes.data(), strides.data(),
                       box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                       CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  };
  const cudaError_t status = encode();
  if (status != cudaErrorDeviceUninitialized) return status == cudaSuccess;
  int device = 0;  // a thread's first call may come before the runtime has given it a context
  return cudaGetDevice(&device) == cudaSuccess && cudaSetDevice(device) == cudaSuccess &&
         encode() == cudaSuccess;
}

// The shuffle tells the compiler that a warp does not diverge on it.
KP_DEVICE int group_index() { return shuffle<int>(threadIdx.x / kGroupThreads, 0); }

// What a tensor copy with the 128-byte swizzle writes, and wgmma reads: slabs of 64 columns.
template <int kRows, int kColumns>
struct alignas(1024) SwizzledTile {
  static constexpr int kSlabColumns = 64, kSlabs = kColumns / kSlabColumns;

  Pack<Half> packs[kSlabs][kRows][8];

  KP_DEVICE Pack<Half>& at(int row, int pack) { return packs[pack / 8][row][(pack ^ row) % 8]; }

  // For wgmma.
  KP_DEVICE uint64_t descriptor() const {
    constexpr uint64_t kLayout = 1ull << 62 | (1024ull >> 4) << 32 | 1 << 16;
    return kLayout | (shared_address(this) & 0x3FFFF) >> 4;
  }
  // What to add to that. The row is a multiple of 8, and the column of 16.
  static KP_DEVICE uint32_t offset(unsigned row, unsigned column) {
    return (column / kSlabColumns * kRows + row) * 8 + column % kSlabColumns / 8;
  }
};

class Barrier {
 public:
  KP_DEVICE void expect_arrivals(int count) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address()), "r"(count) : "memory");
  }

  // The bytes are those of the copies that it stands for.
  KP_DEVICE void arrive_alone(uint32_t bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(address()), "r"(bytes)
                 : "memory");
  }

  // Once for the warp.
  KP_DEVICE void arrive(uint32_t bytes = 0) {
    __syncwarp();
    if (threadIdx.x % kTeam == 0) arrive_alone(bytes);
  }

  // Once for the warp, in both blocks of the cluster.
  KP_DEVICE void arrive_in_pair() {
    __syncwarp();
    if (threadIdx.x % kTeam >= 2) return;
    asm volatile(
        "{ .reg .b32 place; mapa.shared::cluster.u32 place, %0, %1;"
        "mbarrier.arrive.shared::cluster.b64 _, [place]; }" ::"r"(address()),
        "r"(threadIdx.x % 2)
        : "memory");
  }

  // Phase -1 is over from the start.
  KP_DEVICE void wait_for(int phase) const {
    asm volatile(
        "{ .reg .pred over; again: mbarrier.try_wait.parity.shared.b64 over, [%0], %1;"
        "@!over bra again; }" ::"r"(address()),
        "r"(phase & 1)
        : "memory");
  }

  KP_DEVICE uint32_t address() const { return shared_address(&state_); }

 private:
  uint64_t state_;
};

KP_DEVICE void copy_box(void* to, const CUtensorMap& map, int4 corner, Barrier& full) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(shared_address(to)),
      "l"(&map), "r"(corner.x), "r"(corner.y), "r"(corner.z), "r"(corner.w), "r"(full.address())
      : "memory");
}

KP_DEVICE void copy_box_to_pair(void* to, const CUtensorMap& map, int4 corner, Barrier& full) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::"
      "cluster"
      " [%0], [%1, {%2, %3, %4, %5}], [%6], %7;" ::"r"(shared_address(to)),
      "l"(&map), "r"(corner.x), "r"(corner.y), "r"(corner.z), "r"(corner.w), "r"(full.address()),
      "h"(uint16_t{3})
      : "memory");
}

KP_DEVICE void sync_cluster() {
  asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}

// Shows the thread's own stores to wgmma.
KP_DEVICE void fence_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

KP_DEVICE void sync_groups(int first, int count) {
  asm volatile("bar.sync %0, %1;" ::"r"(first + 1), "r"(count * kGroupThreads) : "memory");
}

// At that barrier, without waiting.
KP_DEVICE void arrive_for_groups(int first, int count) {
  asm volatile("bar.arrive %0, %1;" ::"r"(first + 1), "r"(count * kGroupThreads) : "memory");
}

template <int kCount>
KP_DEVICE void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
}

template <int kCount>
KP_DEVICE void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
}

// Keeps the compiler from moving a use of these past the instructions beside it.
template <int kCount>
KP_DEVICE void pin(float (&sums)[2][kCount]) {
#pragma unroll
  for (int i = 0; i < 2 * kCount; ++i) asm volatile("" : "+f"(sums[i % 2][i / 2])::"memory");
}

KP_DEVICE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

KP_DEVICE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// All that were committed, but for the last kLeft times.
template <int kLeft = 0>
KP_DEVICE void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kLeft) : "memory");
}

// A thread's sums are in its rows `upper` and `lower`, as for mma.
#define KP_SUMS_4(j) "+f"(upper[j]), "+f"(upper[j + 1]), "+f"(lower[j]), "+f"(lower[j + 1])
#define KP_SUMS_8(j) KP_SUMS_4(j), KP_SUMS_4(j + 2)
#define KP_SUMS_16(j) KP_SUMS_8(j), KP_SUMS_8(j + 4)
#define KP_SUMS_24(j) KP_SUMS_16(j), KP_SUMS_8(j + 8)
#define KP_SUMS_32(j) KP_SUMS_24(j), KP_SUMS_8(j + 12)
#define KP_SUMS_64(j) KP_SUMS_32(j), KP_SUMS_32(j + 16)
#define KP_NAMES_16 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15"
#define KP_NAMES_24 KP_NAMES_16 ",%16,%17,%18,%19,%20,%21,%22,%23"
#define KP_NAMES_32 KP_NAMES_24 ",%24,%25,%26,%27,%28,%29,%30,%31"
#define KP_NAMES_64                                                  \
  KP_NAMES_32                                                        \
  ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47" \
  ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define KP_WGMMA_OF(form, columns, count, rest, ...)                                              \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns form " {" KP_NAMES_##count "}, " rest \
                                                                                       ";"        \
               : KP_SUMS_##count(0)                                                               \
               : __VA_ARGS__)
#define KP_WGMMA(...)                              \
  if constexpr (std::is_same_v<T, Half>) {         \
    KP_WGMMA_OF("k16.f32.f16.f16", __VA_ARGS__);   \
  } else {                                         \
    KP_WGMMA_OF("k16.f32.bf16.bf16", __VA_ARGS__); \
  }

// 64 rows of a tile times kColumns rows of another, 32 bytes deep. It adds to the sums, or replaces
// them.
template <typename T, int kColumns, bool kAdds>
KP_DEVICE void multiply_rows(float* upper, float* lower, uint64_t a, uint64_t b) {
  if constexpr (std::is_same_v<T, Float8>) {
    static_assert(kColumns == 128);
    KP_WGMMA_OF("k32.f32.e4m3.e4m3", 128, 64, "%64, %65, %66, 1, 1", "l"(a), "l"(b),
                "n"(int{kAdds}));
  } else if constexpr (kColumns == 32) {
    KP_WGMMA(32, 16, "%16, %17, %18, 1, 1, 0, 0", "l"(a), "l"(b), "n"(int{kAdds}))
  } else if constexpr (kColumns == 48) {
    KP_WGMMA(48, 24, "%24, %25, %26, 1, 1, 0, 0", "l"(a), "l"(b), "n"(int{kAdds}))
  } else if constexpr (kColumns == 64) {
    KP_WGMMA(64, 32, "%32, %33, %34, 1, 1, 0, 0", "l"(a), "l"(b), "n"(int{kAdds}))
  } else {
    static_assert(kColumns == 128);
    KP_WGMMA(128, 64, "%64, %65, %66, 1, 1, 0, 0", "l"(a), "l"(b), "n"(int{kAdds}))
  }
}

// Adds 64 × 16 factors in registers times 16 rows of one slab.
template <typename T>
KP_DEVICE void multiply_slab(float* upper, float* lower, const Pack<Half>& a, uint64_t b) {
  KP_WGMMA(64, 32, "{%32, %33, %34, %35}, %36, 1, 1, 1, 1", "r"(a.word[0]), "r"(a.word[1]),
           "r"(a.word[2]), "r"(a.word[3]), "l"(b))
}

}  // namespace kp::gpu
