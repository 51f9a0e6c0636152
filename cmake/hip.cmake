# HIP. python/kernelproof/builder/toolchains/hip.py finds hipcc.
file(REAL_PATH "${KP_HIPCC}" hipcc)
cmake_path(GET hipcc PARENT_PATH rocm)
cmake_path(GET rocm PARENT_PATH rocm)
find_library(KP_GPU_RUNTIME amdhip64 HINTS "${rocm}/lib" "${rocm}/lib64" REQUIRED)

set(KP_COMPILER "${KP_HIPCC_VERSION}")
set(KP_GPU_COMPILER "${KP_HIPCC}")
# The line tables let the simulator's findings name their source.
set(KP_GPU_FLAGS --offload-arch=${KP_ARCH} -fPIC -fvisibility=hidden -Wall
  -Xarch_device -gline-tables-only -fdebug-compilation-dir=.
  "-ffile-prefix-map=${PROJECT_SOURCE_DIR}/=" "-ffile-prefix-map=${rocm}=rocm")
if(KP_ARCH MATCHES "^gfx(942|950)$")
  list(APPEND KP_GPU_FLAGS -DKP_MATRIX)
endif()
include(cmake/gpu.cmake)

kp_compile_for_gpu(main "${PROJECT_SOURCE_DIR}/csrc/programs/hip/main.cu")
add_executable(test_hip csrc/programs/protocol.cpp ${main} ${objects_of_attention} ${launcher})
add_dependencies(test_hip xllm_attention)  # which compiles the objects that they share
target_link_libraries(test_hip PRIVATE gpu_launcher)
target_link_options(test_hip PRIVATE LINKER:--allow-shlib-undefined)
install(TARGETS test_hip DESTINATION ${KP_STAGE_DIR})

# Each file in an op's hsaco/ is staged as a code object, with no host code.
list(APPEND KP_GPU_FLAGS --cuda-device-only --no-gpu-bundle-output)
file(GLOB sources CONFIGURE_DEPENDS "${KP_OPS_DIR}/*/hsaco/*.cu")
# Without a host pass, clang does not list the headers that it read.
file(GLOB KP_GPU_HEADERS CONFIGURE_DEPENDS csrc/core/*.h csrc/gpu/*.h csrc/gpu/hip/*.h
  csrc/ops/*/*.h csrc/ops/*/gpu/*.h csrc/ops/*/gpu/hip/*.h csrc/ops/*/hsaco/*.h)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM stem)
  kp_compile_for_gpu(code_object "${source}")
  add_custom_target(${stem} ALL DEPENDS ${code_object})
  install(FILES ${code_object} DESTINATION ${KP_STAGE_DIR} RENAME ${stem}.hsaco)
endforeach()

# Writing the manifest loads the modules, and the loader need not know where their runtime is.
file(REAL_PATH "${KP_GPU_RUNTIME}" KP_HOST_RUNTIME)
