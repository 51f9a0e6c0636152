// Each kernel makes one mistake if `faulty` is set, and is its own corrected twin if not. All run
// with 128 threads a block, on arrays of 128. A comment marks the line that the finding names.
#include <hip/hip_runtime.h>

#define TWIN(name) extern "C" __global__ void name(int* out, const int* in, int faulty)
#define OWN int(threadIdx.x)

TWIN(past_the_end) {
  out[OWN] = in[OWN + faulty];  // past_the_end
}

// The compiler would be entitled to this load, if it used only what exists.
TWIN(scalar_past_the_end) {
  using Four = int __attribute__((ext_vector_type(4)));
  Four four;
  asm volatile("s_load_dwordx4 %0, %1, 0x1f0\n s_waitcnt lgkmcnt(0)" : "=s"(four) : "s"(in));
  out[OWN] = faulty ? four.w : four.z;  // scalar_past_the_end
}

TWIN(past_shared_memory) {
  __shared__ int tile[128];
  tile[OWN + faulty] = in[OWN];  // past_shared_memory
  __syncthreads();
  out[OWN] = tile[OWN | 1];
}

TWIN(past_local_memory) {
  volatile int own[8];
  for (int i = 0; i < 8; ++i) own[i] = in[i];
  out[OWN] = own[OWN % 8 + 64 * faulty];  // past_local_memory
}

TWIN(misaligned_atomic) {
  out[OWN] = in[OWN];
  __syncthreads();
  char* const place = reinterpret_cast<char*>(out) + 2 * faulty;
  atomicAdd(reinterpret_cast<int*>(place), 1);  // misaligned_atomic
}

TWIN(unwritten_output) {
  if (!faulty) out[OWN] = 0;
  asm volatile("" ::: "memory");
  out[OWN] += in[OWN];  // unwritten_output
}

// Computing with undefined values is harmless until one is chosen.
TWIN(unwritten_shared_memory) {
  __shared__ int tile[256];
  tile[OWN] = in[OWN];
  __syncthreads();
  int next = 3 * tile[OWN + 1];
  asm volatile("" : "+v"(next));
  out[OWN] = OWN < 127 + faulty ? next : 0;  // unwritten_shared_memory
}

TWIN(unwritten_half) {
  __shared__ short halves[256];
  halves[2 * OWN] = in[OWN];
  __syncthreads();
  int pair;
  __builtin_memcpy(&pair, &halves[2 * (OWN ^ 1)], 4);
  out[OWN] = pair >> 16 * faulty & 0xFFFF;  // unwritten_half
}

TWIN(branch_on_unwritten) {
  __shared__ int flags[128];
  if (!faulty || OWN) flags[OWN] = in[OWN];
  __syncthreads();
  if (flags[OWN ^ 64] == 77) out[OWN] = 1;  // branch_on_unwritten
}

// Within a wave no barrier is needed, and between two there is.
TWIN(race_between_waves) {
  __shared__ int tile[128];
  tile[OWN] = 0;
  __syncthreads();
  tile[OWN] = in[OWN];
  __builtin_amdgcn_wave_barrier();
  out[OWN] = tile[OWN ^ (faulty ? 64 : 32)];
}

TWIN(race_within_a_store) {
  __shared__ int tile[128];
  tile[OWN >> faulty] = in[OWN];  // race_within_a_store
  __syncthreads();
  out[OWN] = tile[OWN / 2];
}

TWIN(blocks_write_one_place) {
  if (faulty || blockIdx.x == 0) out[OWN] = blockIdx.x;  // blocks_write_one_place
}

// Returning early is sound. Going around a barrier is not.
TWIN(wave_avoids_barrier) {
  if (!faulty && OWN >= 64) return;
  if (OWN < 64) __syncthreads();  // wave_avoids_barrier
  out[OWN] = in[OWN];
}

TWIN(lanes_avoid_barrier) {
  if (!faulty && OWN % 2) return;
  if (OWN % 2 == 0) __syncthreads();  // lanes_avoid_barrier
  out[OWN] = in[OWN];
}

TWIN(different_barriers) {
  if (faulty && OWN >= 64) {
    out[OWN] = 1;
    __syncthreads();
    out[OWN] = in[OWN];
  } else {
    __syncthreads();  // different_barriers
    atomicExch(out + OWN, 2);
  }
}

TWIN(global_load_not_awaited) {
  int first, second;
  asm volatile("global_load_dword %0, %2, off\n global_load_dword %1, %2, off\n s_waitcnt vmcnt(1)"
               : "=&v"(first), "=&v"(second)
               : "v"(in + OWN));
  if (!faulty) asm volatile("s_waitcnt vmcnt(0)");
  asm volatile("v_mov_b32 %0, %0" : "+v"(first));
  asm volatile("v_add_u32 %0, %0, %1" : "+v"(first) : "v"(second));  // global_load_not_awaited
  out[OWN] = first;
}

TWIN(shared_load_not_awaited) {
  __shared__ int tile[128];
  tile[OWN] = in[OWN];
  __syncthreads();
  int value;
  asm volatile("ds_read_b32 %0, %1\n s_waitcnt vmcnt(0)"
               : "=v"(value)
               : "v"(int(size_t(tile + OWN)))
               : "memory");
  if (!faulty) asm volatile("s_waitcnt lgkmcnt(0)");
  asm volatile("v_mov_b32 %0, 1\n s_waitcnt lgkmcnt(0)" : "+v"(value));  // shared_load_not_awaited
  out[OWN] = value;
}

// Scalar loads finish in any order, so only a count of 0 says that one has.
TWIN(scalar_load_not_awaited) {
  int first, second;
  asm volatile("s_load_dword %0, %2, 0\n s_load_dword %1, %2, 4\n s_waitcnt lgkmcnt(1)"
               : "=&s"(first), "=&s"(second)
               : "s"(in), "s"(out), "s"(faulty));
  if (!faulty) asm volatile("s_waitcnt lgkmcnt(0)");
  asm volatile("s_mov_b32 %0, %0\n s_waitcnt lgkmcnt(0)" : "+s"(first));  // scalar_load_not_awaited
  out[OWN] = first + second;
}

TWIN(copy_not_awaited) {
  __shared__ int tile[128];
  const int row = __builtin_amdgcn_readfirstlane(int(size_t(tile + OWN)));
  asm volatile("s_mov_b32 m0, %1\n global_load_lds_dword %0, off" ::"v"(in + OWN), "s"(row)
               : "memory");
  if (!faulty) asm volatile("s_waitcnt vmcnt(0)" ::: "memory");
  out[OWN] = tile[OWN ^ 1];  // copy_not_awaited
}

TWIN(trap) {
  if (faulty) __builtin_trap();  // trap
  out[OWN] = in[OWN];
}

TWIN(unknown_opcode) {
  int value = in[OWN];
  if (faulty) asm volatile("v_cubeid_f32 %0, %0, %0, %0" : "+v"(value));  // unknown_opcode
  out[OWN] = value;
}

TWIN(unknown_modifier) {
  int value = in[OWN];
  if (faulty) asm volatile("v_mad_u32_u24 %0, %0, %0, %0 clamp" : "+v"(value));  // unknown_modifier
  out[OWN] = value;
}

TWIN(endless_wait) {
  while (__atomic_load_n(in, __ATOMIC_RELAXED) != faulty) __builtin_amdgcn_s_sleep(1);
}

// Each lane reads `width` bytes of shared memory, `stride` bytes after its neighbour.
extern "C" __global__ void read_shared(int* out, int stride, int width) {
  __shared__ int4 tile[2048];
  for (int i = OWN; i < 2048; i += 64) tile[i] = {i, i, i, i};
  __syncthreads();
  const char* place = reinterpret_cast<char*>(tile) + OWN * stride;
  if (width == 4) {
    out[OWN] = *reinterpret_cast<const int*>(place);
  } else {
    const int4 four = *reinterpret_cast<const int4*>(place);
    out[OWN] = four.x + four.y + four.z + four.w;
  }
}

extern "C" __global__ void copy_strided(int4* out, const int4* in, int stride) {
  out[OWN] = in[OWN * stride];
}

extern "C" __global__ void copy_from_offset(char* out, const char* in, int offset) {
  __builtin_memcpy(out + 16 * OWN, in + 16 * OWN + offset, 16);
}

// What crosses lanes, one row of 64 results for each.
extern "C" __global__ void across_lanes(int* out, const int* in) {
  const int x = in[OWN];
  const auto put = [&](int value) { out[OWN] = value, out += 64; };
#define DPP(control, rows, banks, zeros) \
  put(__builtin_amdgcn_update_dpp(-1, x, control, rows, banks, zeros))
  DPP(0x1B, 15, 15, false), DPP(0x103, 15, 15, false), DPP(0x112, 15, 15, true);
  DPP(0x125, 15, 15, false), DPP(0x130, 15, 15, false), DPP(0x13C, 15, 15, false);
  DPP(0x140, 15, 6, false), DPP(0x141, 15, 15, false), DPP(0x142, 10, 15, false);
  DPP(0x143, 12, 15, false), DPP(0x157, 15, 15, false);
  put(__shfl_xor(x, 37)), put(__shfl_up(x, 3, 16)), put(__shfl(x, 5, 32));
  put(__builtin_amdgcn_ds_swizzle(x, 0x101F)), put(__builtin_amdgcn_ds_permute(4 * (OWN + 9), x));
  put(__builtin_amdgcn_readlane(x, 44)), put(__popcll(__ballot(x % 3 == 0) << (63 - OWN)));
  int diverged = -2;
  if (OWN >= 20) diverged = __builtin_amdgcn_readfirstlane(x) + __shfl_xor(x, 16);
  put(diverged);
}
