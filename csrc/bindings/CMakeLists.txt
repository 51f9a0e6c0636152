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
target_precompile_headers(bindings PRIVATE <pybind11/pybind11.h>)
