# How the CPU kernels are compiled, for the cpu back end and for the ACL stand-in.
set(flags_baseline -DKP_LANES=4 -DKP_BASELINE)
set(flags_neon -DKP_LANES=4)
set(flags_neonbf16 -DKP_LANES=4 -march=armv8.2-a+bf16)
set(flags_avx2 -DKP_LANES=8 -mavx2 -mfma -mf16c)
set(flags_avx2x16 -DKP_LANES=16 -mavx2 -mfma -mf16c -Wno-psabi)
set(flags_avx512 -DKP_LANES=16 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mf16c)
set(flags_avx512bf16 ${flags_avx512} -mavx512bf16)
set(flags_amx ${flags_avx512} -mamx-tile -mamx-bf16)
set(flags_amxtwin ${flags_avx2x16} -DKP_TILE_TWIN)

# An op that does not include the matrix core is not compiled for these sets.
foreach(isa IN ITEMS neonbf16 avx512bf16 amx amxtwin)
  set(only_use_${isa} "cpu/matrix/")
endforeach()

# Only an explicit fma() fuses, so that a loop's body and its tail give the same bits.
set(kernel_flags -ffp-contract=off -fno-math-errno)

# Defines an object library of the sources that follow.
function(kp_add_cpu_kernels name isa)
  add_library(${name} OBJECT ${ARGN})
  target_compile_options(${name} PRIVATE -DKP_ISA=${isa} ${flags_${isa}} ${kernel_flags})
endfunction()
