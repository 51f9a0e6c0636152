# One CMake tree builds one back end: cmake/<backend>.cmake defines and installs its targets.
cmake_minimum_required(VERSION 3.21)
project(kernelproof LANGUAGES CXX)

# `kernelproof build --wheel` packs targets that are already staged.
if(KP_PACK)
  foreach(target IN LISTS KP_PACK)
    install(DIRECTORY "${KP_PREBUILT}/${target}/" DESTINATION "kernelproof/staged/${target}"
      USE_SOURCE_PERMISSIONS)
  endforeach()
  return()
endif()

# `pip install` names no back end. It gets the CPU's, and the simulator from a tree of its own.
if(NOT DEFINED KP_BACKEND)
  include(ExternalProject)
  ExternalProject_Add(simulator SOURCE_DIR "${PROJECT_SOURCE_DIR}" BUILD_ALWAYS ON
    BINARY_DIR "${PROJECT_BINARY_DIR}/sim" INSTALL_COMMAND ""
    CMAKE_CACHE_ARGS -DKP_BACKEND:STRING=sim -DCMAKE_BUILD_TYPE:STRING=Release
      "-DCMAKE_CXX_COMPILER:FILEPATH=${CMAKE_CXX_COMPILER}"
      "-DCMAKE_MAKE_PROGRAM:FILEPATH=${CMAKE_MAKE_PROGRAM}"
      "-DPython_EXECUTABLE:FILEPATH=${Python_EXECUTABLE}")
  install(SCRIPT "${PROJECT_BINARY_DIR}/sim/cmake_install.cmake")
  set(KP_BACKEND cpu)
endif()

set(KP_ARCH "${CMAKE_SYSTEM_PROCESSOR}" CACHE STRING "The architecture to build for")
set(KP_TARGET "${KP_BACKEND}-${KP_ARCH}" CACHE STRING "The name of the staged folder")
set(KP_STAGE_DIR "kernelproof/staged/${KP_TARGET}")

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_INSTALL_RPATH "$ORIGIN")
include_directories(csrc)
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-ffile-prefix-map=${PROJECT_SOURCE_DIR}/=>")

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)

# The manifest names these. A back end with another compiler sets its own.
set(KP_COMPILER "${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}")
set(KP_FLAGS "${CMAKE_CXX_FLAGS} ${CMAKE_CXX_FLAGS_RELEASE}")

include(cmake/${KP_BACKEND}.cmake)
include(cmake/manifest.cmake)
