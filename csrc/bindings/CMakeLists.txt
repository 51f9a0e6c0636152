# The bindings, as one archive that every back end's modules link. cmake/modules.cmake runs this.
cmake_minimum_required(VERSION 3.21)
project(bindings LANGUAGES CXX)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
cmake_path(GET PROJECT_SOURCE_DIR PARENT_PATH csrc)

add_library(bindings STATIC ${sources})
set_target_properties(bindings PROPERTIES
  CXX_STANDARD 17 CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON
  POSITION_INDEPENDENT_CODE ON)
target_include_directories(bindings PRIVATE ${csrc})
target_include_directories(bindings SYSTEM PRIVATE ${KP_INCLUDES})
target_compile_definitions(bindings PRIVATE NDEBUG)
target_compile_options(bindings PRIVATE -O2 -Wall -Wextra -ffunction-sections -fdata-sections)
foreach(folder IN LISTS csrc KP_INCLUDES)
  target_compile_options(bindings PRIVATE "-ffile-prefix-map=${folder}/=")
endforeach()

# Each file would instantiate the same parts of pybind11, so what all modules share is compiled as
# one. A module's own file is mostly pybind11's, and -O2 would take twice as long to no effect.
file(GLOB modules xllm_*.cpp)
set_target_properties(bindings PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
set_source_files_properties(${modules} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS -O1)
target_precompile_headers(bindings PRIVATE <pybind11/pybind11.h>)
