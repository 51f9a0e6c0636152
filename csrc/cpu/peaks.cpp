// Each turn adds to 12 or more sums, which hides the latency on any core. The operands are zeros,
// which draw the least power, so the clock is at its highest. Instructions that an older assembler
// lacks are given by their bytes.
#include "cpu/peaks.h"

#include "cpu/features.h"

namespace kp::cpu {
namespace {

#define KP_LOOP(before, turn, after, ...)                                                   \
  [](int64_t turns) {                                                                       \
    asm volatile(before "\n1:\n" turn "\n" KP_AGAIN "\n" after : "+r"(turns)::__VA_ARGS__); \
  }

#if defined(__x86_64__)
#define KP_AGAIN "dec %0\n jg 1b"
#define KP_EACH(text) ".irp n,0,1,2,3,4,5,6,7,8,9,10,11\n" text "\n.endr"
#define KP_CHANGED                                                                               \
  "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", \
      "xmm11", "xmm12", "xmm13", "xmm14", "xmm15"
#define KP_VECTORS(text) KP_LOOP("vzeroall", KP_EACH(text), "vzeroupper", KP_CHANGED)
// op zmm15, zmm14, zmm\n, with the EVEX prefix's map and its second byte.
#define KP_EVEX(map, second, op) \
  ".byte 0x62, 0xd0 + " #map " - (\\n / 8 << 7), " #second ", 0x48, " #op ", 0xc7 + (\\n & 7) * 8"

// Four tiles of sums, from tiles 4 and 6. The prefix's third byte says which dtype.
template <int kPrefix>
void on_tiles(int64_t turns) {
  struct alignas(64) {
    uint8_t palette = 1, unused[15] = {};
    uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
    uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
  } ours, theirs;
  asm volatile(".byte 0xc4, 0xe2, 0x79, 0x49, 0x00" ::"a"(&theirs) : "memory");  // sttilecfg
  asm volatile(".byte 0xc4, 0xe2, 0x78, 0x49, 0x00" ::"a"(&ours) : "memory");    // ldtilecfg
  for (; turns > 0; --turns) {
    asm volatile(
        ".irp n,0,1,2,3\n .byte 0xc4, 0xe2, %c0, 0x5c, 0xc4 + \\n * 8\n .endr" ::"i"(kPrefix));
  }
  asm volatile(".byte 0xc4, 0xe2, 0x78, 0x49, 0x00" ::"a"(&theirs) : "memory");
}

std::vector<Peak> find_peaks() {
  std::vector<Peak> found{
      {"fp32 SSE2", 6 * 2 * 4,
       KP_LOOP(".irp n,0,1,2,3,4,5,6,7,8,9,10,11,15\n xorps %%xmm\\n, %%xmm\\n\n.endr",
               ".irp n,0,1,2,3,4,5\n mulps %%xmm15, %%xmm\\n\n.endr\n"
               ".irp n,6,7,8,9,10,11\n addps %%xmm15, %%xmm\\n\n.endr",
               "", KP_CHANGED)}};
  if (has_avx2()) {
    found.push_back(
        {"fp32 AVX2", 12 * 2 * 8, KP_VECTORS("vfmadd231ps %%ymm15, %%ymm14, %%ymm\\n")});
  }
  if (has_avx512()) {
    found.push_back(
        {"fp32 AVX-512", 12 * 2 * 16, KP_VECTORS("vfmadd231ps %%zmm15, %%zmm14, %%zmm\\n")});
  }
  if (has_avx512_bf16()) {  // vdpbf16ps
    found.push_back({"bf16 AVX-512", 12 * 2 * 32, KP_VECTORS(KP_EVEX(2, 0x0e, 0x52))});
  }
  if (has_avx512_fp16()) {  // vfmadd231ph
    found.push_back({"fp16 AVX-512", 12 * 2 * 32, KP_VECTORS(KP_EVEX(6, 0x0d, 0xb8))});
  }
  constexpr int64_t kOfTiles = 4 * 2 * 16 * 16 * 32;
  if (may_use_amx()) found.push_back({"bf16 AMX", kOfTiles, on_tiles<0x4a>});       // tdpbf16ps
  if (may_use_amx_fp16()) found.push_back({"fp16 AMX", kOfTiles, on_tiles<0x4b>});  // tdpfp16ps
  return found;
}
#elif defined(__aarch64__)
#define KP_AGAIN "subs %0, %0, #1\n b.gt 1b"
#define KP_SUMS "2,3,4,5,6,7,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31"
// The instruction whose word this is with v0 as both factors and as the sum, on each of 22 sums.
#define KP_VECTORS(word)                                                                          \
  KP_LOOP(".irp n,0," KP_SUMS "\n movi v\\n\\().16b, #0\n.endr",                                  \
          ".irp n," KP_SUMS "\n .inst " #word " + \\n\n.endr", "", "cc", "v0", "v2", "v3", "v4",  \
          "v5", "v6", "v7", "v16", "v17", "v18", "v19", "v20", "v21", "v22", "v23", "v24", "v25", \
          "v26", "v27", "v28", "v29", "v30", "v31")

std::vector<Peak> find_peaks() {
  std::vector<Peak> found{{"fp32 FMLA", 22 * 2 * 4, KP_VECTORS(0x4e20cc00)}};
  if (has_arm_fp16()) found.push_back({"fp16 FMLA", 22 * 2 * 8, KP_VECTORS(0x4e400c00)});
  if (has_arm_bf16()) found.push_back({"bf16 BFMMLA", 22 * 2 * 16, KP_VECTORS(0x6e40ec00)});
  return found;
}
#else
std::vector<Peak> find_peaks() { return {}; }
#endif

}  // namespace

const std::vector<Peak>& peaks() {
  static const std::vector<Peak> found = find_peaks();
  return found;
}

}  // namespace kp::cpu
