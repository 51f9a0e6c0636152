# The bindings, as one archive that every back end's modules link. cmake/modules.cmake runs this.
cmake_minimum_required(VERSION 3.21)
project(bindings LANGUAGES CXX)

include(../../cmake/ops.cmake)
include(../../cmake/unity.cmake)
cmake_path(GET PROJECT_SOURCE_DIR PARENT_PATH csrc)

# Each file would instantiate the same parts of pybind11, so there are only two: what the ops share,
# and the ops. The linker drops from a module the ops of the others.
set(binds)
set(entry_points "")
foreach(module IN LISTS KP_MODULES)
  string(APPEND entry_points "KP_MODULE(${module}")
  foreach(op IN LISTS KP_OPS_${module})
    list(APPEND binds "${KP_OPS_DIR}/${op}/bind.cpp")
    string(APPEND entry_points ", kp::bindings::${op}::add_to_${module}")
  endforeach()
  string(APPEND entry_points ")\n")
endforeach()
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
kp_unite(shared shared ${sources})
kp_unite(ops ops ${binds} THEN "${entry_points}")

add_library(bindings STATIC ${shared} ${ops})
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

# The ops' code is mostly pybind11's, and -O2 would take twice as long to no effect.
set_source_files_properties(${ops} PROPERTIES COMPILE_OPTIONS -O1)
