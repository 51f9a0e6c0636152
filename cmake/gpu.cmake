# The GPU kernels, for any platform. Its compiler is called directly, as CMake knows neither CoreX
# nor a toolkit that came as wheels. A back end sets these before it includes this file:
#   KP_GPU_COMPILER, KP_GPU_FLAGS   the command that compiles a .cu file to an object
#   KP_GPU_RUNTIME                  the library that the objects link to
#   KP_GPU_HEADERS                  what objects depend on beyond what the compiler lists, if any
include(cmake/modules.cmake)

list(APPEND KP_GPU_FLAGS -std=c++17 -O3)

# The manifest names no folder of this machine.
set(shown_flags ${KP_GPU_FLAGS})
list(FILTER shown_flags EXCLUDE REGEX "/")
list(JOIN shown_flags " " KP_FLAGS)

# Compiles the sources that follow, and sets `result` to their objects.
function(kp_compile_for_gpu result)
  set(objects)
  foreach(source IN LISTS ARGN)
    cmake_path(RELATIVE_PATH source BASE_DIRECTORY "${PROJECT_SOURCE_DIR}/csrc" OUTPUT_VARIABLE name)
    string(REPLACE / . object "${name}")
    set(object "${PROJECT_BINARY_DIR}/${object}.o")
    add_custom_command(OUTPUT "${object}"
      COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} "${KP_GPU_COMPILER}" ${KP_GPU_FLAGS}
        "-DKP_ARCH=${KP_ARCH}" "-I${PROJECT_SOURCE_DIR}/csrc"
        -MD -MF "${object}.d" -c "${source}" -o "${object}"
      DEPENDS "${source}" ${KP_GPU_HEADERS}
      DEPFILE "${object}.d"
      COMMENT "Compiling ${name} for ${KP_ARCH}"
      VERBATIM)
    list(APPEND objects "${object}")
  endforeach()
  set(${result} ${objects} PARENT_SCOPE)
endfunction()

kp_compile_for_gpu(launcher "${PROJECT_SOURCE_DIR}/csrc/gpu/launch.cu")
add_library(gpu_launcher STATIC ${launcher})
set_target_properties(gpu_launcher PROPERTIES LINKER_LANGUAGE CXX)
target_link_libraries(gpu_launcher INTERFACE ${KP_GPU_RUNTIME})

foreach(module IN LISTS KP_MODULES)
  set(objects)
  foreach(op IN LISTS KP_OPS_${module})
    kp_kernel_sources(sources ${op} gpu cu)
    kp_compile_for_gpu(objects_of_${op} ${sources})
    list(APPEND objects ${objects_of_${op}})
  endforeach()
  kp_add_module(${module} ${objects} ${launcher})
  target_link_libraries(${module} PRIVATE gpu_launcher)
endforeach()
