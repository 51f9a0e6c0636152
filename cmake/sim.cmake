# The simulator: one library, and under each vendor's name a small one that only leads to it.
include(cmake/unity.cmake)
find_package(Threads REQUIRED)

# Registers are read as several types, and a fused multiply-add must be the kernel's own.
set(semantics -fno-strict-aliasing -ffp-contract=off -fno-math-errno -fno-trapping-math -fwrapv)
list(JOIN semantics " " shown_flags)
string(APPEND KP_FLAGS " ${shown_flags}")
add_compile_options(${semantics} -Wno-missing-field-initializers -Wno-psabi)

set(abi "${PROJECT_SOURCE_DIR}/csrc/sim/abi")
add_library(kernelproof_sim SHARED)

# Each part is one translation unit, optimised only as far as its share of a run repays.
function(kp_add_part name flags)
  list(TRANSFORM ARGN PREPEND csrc/sim/)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  list(FILTER sources EXCLUDE REGEX "versioned.cpp$")
  kp_unite(united sim_${name} ${sources})
  set_source_files_properties(${united} PROPERTIES COMPILE_OPTIONS "${flags}")
  target_sources(kernelproof_sim PRIVATE ${united})
endfunction()

kp_add_part(ptx_instructions "-O2;-ftree-vectorize" ptx/isa/*.cpp)
kp_add_part(cdna_instructions "-O2;-ftree-vectorize" cdna/isa/*.cpp)
kp_add_part(hopper_instructions "-O2;-ftree-vectorize" ptx/hopper/*.cpp)
kp_add_part(tensor_cores "-O2;-ftree-vectorize" ptx/tensor/*.cpp)
kp_add_part(machine -O2 machine/*.cpp)
kp_add_part(races -O2 machine/races/*.cpp)
kp_add_part(ptx_interpreter -O2 ptx/run/*.cpp)
kp_add_part(cdna_interpreter "-O2;-ftree-vectorize" cdna/run/*.cpp)
kp_add_part(ptx_loader -O1 ptx/*.cpp ptx/parse/*.cpp ptx/compile/*.cpp)
kp_add_part(cdna_loader -O1 cdna/*.cpp cdna/object/*.cpp cdna/decode/*.cpp)
kp_add_part(guest -O1 abi/guest/*.cpp)
kp_add_part(libc -O1 abi/libc/*.cpp)
kp_add_part(common -O0 abi/common/*.cpp)
kp_add_part(cuda -O0 abi/cuda/*.cpp abi/driver/*.cpp)
kp_add_part(hip -O0 abi/hip/*.cpp abi/lacking.cpp)

# Its symbols have no version, and so answer to whichever a program asks for.
target_link_libraries(kernelproof_sim PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(kernelproof_sim PRIVATE -s LINKER:-Bsymbolic LINKER:--no-undefined
  LINKER:-z,nodelete "${abi}/hip/exports.ld" "LINKER:--version-script=${abi}/hidden.map")
set_target_properties(kernelproof_sim PROPERTIES
  LINK_DEPENDS "${abi}/hip/exports.ld;${abi}/hidden.map")
install(TARGETS kernelproof_sim DESTINATION ${KP_STAGE_DIR})

# A stand-in wins over the real library only with its SONAME and its symbol versions.
function(kp_add_stand_in soname source)
  string(MAKE_C_IDENTIFIER ${soname} name)
  add_library(${name} SHARED "${abi}/${source}")
  target_link_libraries(${name} PRIVATE kernelproof_sim)
  target_link_options(${name} PRIVATE
    -s LINKER:--no-as-needed LINKER:-Bsymbolic LINKER:--no-undefined ${ARGN})
  set_target_properties(${name} PROPERTIES PREFIX "" OUTPUT_NAME ${soname} SUFFIX "")
  install(TARGETS ${name} DESTINATION ${KP_STAGE_DIR})
endfunction()

foreach(major 12 13)
  set(script ${CMAKE_CURRENT_BINARY_DIR}/cudart_${major}.map)
  file(CONFIGURE OUTPUT ${script} CONTENT "libcudart.so.${major} { global: cuda*; local: *; };\n")
  kp_add_stand_in(libcudart.so.${major} cuda/versioned.cpp LINKER:--version-script=${script})
  target_compile_definitions(libcudart_so_${major} PRIVATE KP_CUDA_MAJOR=${major})
endforeach()
kp_add_stand_in(libcuda.so.1 name_only.cpp)
foreach(major 6 7)
  kp_add_stand_in(libamdhip64.so.${major} name_only.cpp
    "LINKER:--version-script=${abi}/hip/exports.map")
endforeach()

add_library(kernelproof_watch SHARED csrc/sim/watch/watch.cpp)
target_compile_options(kernelproof_watch PRIVATE -fno-exceptions)
target_link_libraries(kernelproof_watch PRIVATE ${CMAKE_DL_LIBS})
target_link_options(kernelproof_watch PRIVATE -s LINKER:--as-needed LINKER:--no-undefined)
install(TARGETS kernelproof_watch DESTINATION ${KP_STAGE_DIR})
