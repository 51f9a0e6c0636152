# The CDNA front end, and the stand-in for libamdhip64 around it.
set(hip_runtime_dir "${PROJECT_SOURCE_DIR}/csrc/sim/runtime/hip")
file(GLOB cdna_loader CONFIGURE_DEPENDS
  csrc/sim/cdna/*.cpp csrc/sim/cdna/object/*.cpp csrc/sim/cdna/decode/*.cpp)
file(GLOB cdna_instructions CONFIGURE_DEPENDS csrc/sim/cdna/isa/*.cpp)
file(GLOB cdna_interpreter CONFIGURE_DEPENDS csrc/sim/cdna/run/*.cpp)
file(GLOB hip_runtime CONFIGURE_DEPENDS "${hip_runtime_dir}/*.cpp")
list(FILTER hip_runtime EXCLUDE REGEX "chip.cpp$")

kp_add_part(sim_cdna_instructions -O2 ${cdna_instructions})
kp_add_part(sim_cdna_interpreter -O2 ${cdna_interpreter})
target_compile_options(sim_cdna_instructions PRIVATE -ftree-vectorize)
target_compile_options(sim_cdna_interpreter PRIVATE -ftree-vectorize)
kp_add_part(sim_cdna_loader -O1 ${cdna_loader})
kp_add_part(sim_hip_runtime -O0 ${hip_runtime})

function(kp_add_hip_runtime name soname)
  add_library(${name} SHARED "${hip_runtime_dir}/chip.cpp")
  target_link_libraries(${name} PRIVATE sim_cdna_instructions sim_cdna_interpreter sim_cdna_loader
    sim_machine sim_api sim_hip_runtime Threads::Threads)
  target_link_options(${name} PRIVATE
    -s LINKER:-Bsymbolic LINKER:--no-undefined LINKER:-z,nodelete ${ARGN})
  set_target_properties(${name} PROPERTIES PREFIX "" OUTPUT_NAME ${soname} SUFFIX ""
    LINK_DEPENDS "${hip_runtime_dir}/exports.ld;${hip_runtime_dir}/exports.map")
  install(TARGETS ${name} DESTINATION ${KP_STAGE_DIR})
endfunction()

foreach(major 6 7)
  kp_add_hip_runtime(amdhip_${major} libamdhip64.so.${major}
    "${hip_runtime_dir}/exports.ld" "LINKER:--version-script=${hip_runtime_dir}/exports.map")
endforeach()

# For kernelproof.sim.launch, which makes the shared calls under their own names.
foreach(chip gfx942 gfx950)
  kp_add_hip_runtime(${chip} libkernelproof_${chip}.so
    LINKER:--defsym=cudaFuncSetAttribute=hipFuncSetAttribute)
  target_compile_definitions(${chip} PRIVATE "KP_FIXED_CHIP=\"${chip}\"")
endforeach()
