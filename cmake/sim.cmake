# The simulator, linked once for each library that it stands in for.
include(cmake/unity.cmake)
find_package(Threads REQUIRED)

file(GLOB_RECURSE machine CONFIGURE_DEPENDS csrc/sim/machine/*.cpp)
file(GLOB_RECURSE compiler CONFIGURE_DEPENDS csrc/sim/ptx/parse/*.cpp csrc/sim/ptx/compile/*.cpp)
file(GLOB_RECURSE interpreter CONFIGURE_DEPENDS csrc/sim/ptx/run/*.cpp)
file(GLOB_RECURSE instructions CONFIGURE_DEPENDS csrc/sim/ptx/isa/*.cpp)
file(GLOB api CONFIGURE_DEPENDS csrc/sim/runtime/api/*.cpp)
file(GLOB runtime CONFIGURE_DEPENDS csrc/sim/runtime/cuda/*.cpp)
list(FILTER runtime EXCLUDE REGEX "versioned.cpp$")

# Registers are read as several types, and a fused multiply-add must be the kernel's own.
set(semantics -fno-strict-aliasing -ffp-contract=off -fno-math-errno -fno-trapping-math -fwrapv)
list(JOIN semantics " " shown_flags)
string(APPEND KP_FLAGS " ${shown_flags}")
add_compile_options(${semantics} -Wno-missing-field-initializers -Wno-psabi)

# Each part is one translation unit, optimised only as far as its share of a run repays.
function(kp_add_part name level)
  kp_unite(united ${name} ${ARGN})
  add_library(${name} OBJECT ${united})
  target_compile_options(${name} PRIVATE ${level})
endfunction()

kp_add_part(sim_instructions -O2 ${instructions})
target_compile_options(sim_instructions PRIVATE -ftree-vectorize)
kp_add_part(sim_machine -O2 ${machine})
kp_add_part(sim_interpreter -O2 ${interpreter})
kp_add_part(sim_compiler -O1 ${compiler} csrc/sim/ptx/loaded_module.cpp)
kp_add_part(sim_api -O0 ${api} csrc/sim/runtime/control.cpp)
kp_add_part(sim_cuda_runtime -O0 ${runtime})
foreach(major 12 13)
  kp_add_part(sim_cuda_${major} -O0 csrc/sim/runtime/cuda/versioned.cpp)
  target_compile_definitions(sim_cuda_${major} PRIVATE KP_CUDA_MAJOR=${major})
endforeach()

# A stand-in wins over the real library only with its SONAME and its symbol version.
function(kp_add_cuda_runtime name soname major)
  set(script ${CMAKE_CURRENT_BINARY_DIR}/${name}.map)
  file(CONFIGURE OUTPUT ${script}
    CONTENT "${soname} { global: cuda*; __cuda*; kernelproof_sim_*; local: *; };\n")
  add_library(${name} SHARED)
  target_link_libraries(${name} PRIVATE sim_instructions sim_machine sim_interpreter sim_compiler
    sim_api sim_cuda_runtime sim_cuda_${major} Threads::Threads)
  target_link_options(${name} PRIVATE
    -s LINKER:--version-script=${script} LINKER:-Bsymbolic LINKER:--no-undefined LINKER:-z,nodelete)
  set_target_properties(${name} PROPERTIES PREFIX "" OUTPUT_NAME ${soname} SUFFIX "")
  install(TARGETS ${name} DESTINATION ${KP_STAGE_DIR})
endfunction()

kp_add_cuda_runtime(cudart_12 libcudart.so.12 12)
kp_add_cuda_runtime(cudart_13 libcudart.so.13 13)
# For kernelproof.sim.launch: under a name of its own, it cannot displace a real runtime.
kp_add_cuda_runtime(ptx libkernelproof_ptx.so 13)

add_library(kernelproof_watch SHARED csrc/sim/watch/watch.cpp)
target_compile_options(kernelproof_watch PRIVATE -fno-exceptions)
target_link_libraries(kernelproof_watch PRIVATE ${CMAKE_DL_LIBS})
target_link_options(kernelproof_watch PRIVATE -s LINKER:--as-needed LINKER:--no-undefined)
install(TARGETS kernelproof_watch DESTINATION ${KP_STAGE_DIR})

include(cmake/sim_hip.cmake)
