# CUDA and CoreX. python/kernelproof/builder/toolchains/cuda.py chooses the compiler and its flags.
set(KP_COMPILER "${KP_GPU_COMPILER_NAME}")
include(cmake/gpu.cmake)

# NVIDIA's runtime may be redistributed, and a host with only the driver lacks it.
if(KP_STAGE_RUNTIME)
  cmake_path(GET KP_GPU_RUNTIME FILENAME soname)
  file(REAL_PATH "${KP_GPU_RUNTIME}" runtime)
  install(PROGRAMS "${runtime}" DESTINATION ${KP_STAGE_DIR} RENAME ${soname})
endif()
