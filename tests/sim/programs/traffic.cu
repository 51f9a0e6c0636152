// Kernels whose counters can be worked out by hand.
extern "C" __global__ void gather(float* out, const float* in, int stride) {
  out[blockIdx.x * 32 + threadIdx.x] = in[threadIdx.x * stride];  // gather
}

extern "C" __global__ void copy_wide(float4* out, const float4* in) {
  out[threadIdx.x] = in[threadIdx.x];
}

extern "C" __global__ void through_banks(int* out, int stride) {
  __shared__ volatile int tile[32 * 33];
  tile[threadIdx.x * stride] = 1;
  out[threadIdx.x] = tile[threadIdx.x * stride];
}

// Sixty values are live at once, and there are 32 registers.
extern "C" __global__ void __launch_bounds__(1024, 2) spills(volatile float* data) {
  float held[60];
#pragma unroll
  for (int i = 0; i < 60; ++i) held[i] = data[i];
#pragma unroll
  for (int i = 0; i < 60; ++i) data[i] = held[59 - i];
}

extern "C" __global__ void axpy(double* y, const float* x, int y_stride, float a, long long b) {
  y[(int)threadIdx.x * y_stride] = a * x[threadIdx.x] + b;
}
