// One product C += A B of each kind that wmma has, four tiles deep, through NVIDIA's own header.
#include <mma.h>

using namespace nvcuda::wmma;

// The leading dimension is always 64. B passes through shared memory.
template <int M, int N, int K, class Fragment, class T, class Sum, class LayoutA, class LayoutB>
__device__ void product(Sum* c, const T* a, const T* b, layout_t layout) {
  __shared__ __align__(32) char storage[64 * 64 * sizeof(T)];
  T* staged = reinterpret_cast<T*>(storage);
  for (int i = threadIdx.x; i < 64 * 64; i += 32) staged[i] = b[i];
  __syncthreads();

  fragment<matrix_a, M, N, K, Fragment, LayoutA> left;
  fragment<matrix_b, M, N, K, Fragment, LayoutB> right;
  fragment<accumulator, M, N, K, Sum> sum;
  load_matrix_sync(sum, c, 64, layout);
  for (int i = 0; i < sum.num_elements; ++i) sum.x[i] += sum.x[i];
#pragma unroll 1
  for (int k = 0; k < 4 * K; k += K) {
    load_matrix_sync(left, a + k * (std::is_same_v<LayoutA, row_major> ? 1 : 64), 64);
    load_matrix_sync(right, staged + k * (std::is_same_v<LayoutB, row_major> ? 64 : 1), 64);
    mma_sync(sum, left, right, sum);
  }
  store_matrix_sync(c, sum, 64, layout);
}

#define PRODUCT(name, M, N, K, Fragment, T, Sum)                                      \
  extern "C" __global__ void name##_##M##x##N##x##K##_rows(Sum* c, T* a, T* b) {      \
    product<M, N, K, Fragment, T, Sum, row_major, row_major>(c, a, b, mem_row_major); \
  }                                                                                   \
  extern "C" __global__ void name##_##M##x##N##x##K##_columns(Sum* c, T* a, T* b) {   \
    product<M, N, K, Fragment, T, Sum, col_major, col_major>(c, a, b, mem_col_major); \
  }
#define PRODUCTS(name, T, Sum)         \
  PRODUCT(name, 16, 16, 16, T, T, Sum) \
  PRODUCT(name, 32, 8, 16, T, T, Sum)  \
  PRODUCT(name, 8, 32, 16, T, T, Sum)

PRODUCTS(fp16_fp32, half, float)
PRODUCTS(fp16_fp16, half, half)
PRODUCTS(bf16_fp32, __nv_bfloat16, float)
PRODUCTS(i8_i32, signed char, int)
PRODUCT(fp32_fp32, 16, 16, 8, precision::tf32, float, float)
PRODUCT(fp64_fp64, 8, 8, 4, double, double, double)
