# Every kernel is compiled once for each instruction set, and one is chosen at run time.
include(cmake/modules.cmake)
find_package(OpenMP REQUIRED)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(shipped avx2 avx512)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  set(shipped neon)
endif()
# avx2x16 is the 16-lane code compiled for AVX2, to test it on a host without AVX-512.
set(KP_CPU_ISAS "${shipped}" CACHE STRING "The instruction sets to compile beside the baseline")

set(flags_baseline -DKP_LANES=4 -DKP_BASELINE)
set(flags_neon -DKP_LANES=4)
set(flags_avx2 -DKP_LANES=8 -mavx2 -mfma -mf16c)
set(flags_avx2x16 -DKP_LANES=16 -mavx2 -mfma -mf16c -Wno-psabi)
set(flags_avx512 -DKP_LANES=16 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mf16c)

# Oldest first: of an inline function that several objects hold, the linker keeps the first.
set(instruction_sets baseline)
foreach(isa IN ITEMS neon avx2 avx2x16 avx512)
  if(isa IN_LIST KP_CPU_ISAS)
    list(APPEND instruction_sets ${isa})
  endif()
endforeach()
foreach(isa IN LISTS KP_CPU_ISAS)
  if(NOT isa IN_LIST instruction_sets)
    message(FATAL_ERROR "KP_CPU_ISAS names '${isa}', which is not an instruction set")
  endif()
endforeach()

# Only an explicit fma() fuses, so that a loop's body and its tail give the same bits.
set(kernel_flags -ffp-contract=off -fno-math-errno)
list(JOIN kernel_flags " " shown_flags)
string(APPEND KP_FLAGS " ${shown_flags} ${OpenMP_CXX_FLAGS}")

add_library(cpu_runtime OBJECT csrc/cpu/backend.cpp csrc/cpu/indices.cpp csrc/cpu/threads.cpp)
target_link_libraries(cpu_runtime PUBLIC OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})
foreach(isa IN LISTS instruction_sets)
  target_compile_definitions(cpu_runtime PRIVATE KP_BUILT_${isa})
endforeach()

foreach(family IN LISTS KP_FAMILIES)
  file(GLOB sources CONFIGURE_DEPENDS "csrc/cpu/kernels/${family}*.cpp")
  set(objects $<TARGET_OBJECTS:cpu_runtime>)
  if(sources)
    foreach(isa IN LISTS instruction_sets)
      add_library(${family}_${isa} OBJECT ${sources})
      target_compile_options(${family}_${isa} PRIVATE -DKP_ISA=${isa} ${flags_${isa}} ${kernel_flags})
      list(APPEND objects $<TARGET_OBJECTS:${family}_${isa}>)
    endforeach()
  endif()
  kp_add_module(${family} ${objects})
  target_link_libraries(xllm_${family} PRIVATE OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})
endforeach()

add_library(limits MODULE csrc/cpu/limits.cpp csrc/cpu/threads.cpp)
target_link_libraries(limits PRIVATE OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})
install(TARGETS limits DESTINATION ${KP_STAGE_DIR})
