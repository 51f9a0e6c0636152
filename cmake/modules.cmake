# The xllm_* extension modules: each is one binding, linked to a back end's kernels.
include(ExternalProject)
find_package(pybind11 CONFIG REQUIRED)

# The bindings know no back end, so trees that name the same folder compile them once.
set(KP_BINDINGS_DIR "${PROJECT_BINARY_DIR}/bindings" CACHE PATH "Where the bindings are built")
set(KP_BINDINGS "" CACHE FILEPATH "A libbindings.a to link as it is, instead")
if(KP_BINDINGS)
  add_custom_target(bindings)
else()
  set(KP_BINDINGS "${KP_BINDINGS_DIR}/libbindings.a")
  set(binding_includes ${Python_INCLUDE_DIRS} ${pybind11_INCLUDE_DIR})
  ExternalProject_Add(bindings
    SOURCE_DIR "${PROJECT_SOURCE_DIR}/csrc/bindings"
    BINARY_DIR "${KP_BINDINGS_DIR}"
    CMAKE_CACHE_ARGS
      "-DCMAKE_MAKE_PROGRAM:FILEPATH=${CMAKE_MAKE_PROGRAM}"
      "-DCMAKE_CXX_COMPILER:FILEPATH=${CMAKE_CXX_COMPILER}"
      "-DCMAKE_CXX_FLAGS:STRING=${CMAKE_CXX_FLAGS}"
      "-DKP_INCLUDES:STRING=${binding_includes}"
    BUILD_ALWAYS ON
    BUILD_BYPRODUCTS "${KP_BINDINGS}"
    INSTALL_COMMAND "")
endif()

# The op families: norm for csrc/bindings/xllm_norm.cpp, and so on.
file(GLOB KP_FAMILIES CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/csrc/bindings/xllm_*.cpp")
list(TRANSFORM KP_FAMILIES REPLACE "^.*/xllm_(.*)\\.cpp$" "\\1")

# Defines and installs xllm_<family>.so from the sources or objects that follow.
function(kp_add_module family)
  set(module xllm_${family})
  add_library(${module} MODULE ${ARGN})
  add_dependencies(${module} bindings)
  target_link_libraries(${module} PRIVATE "${KP_BINDINGS}")
  target_link_options(${module} PRIVATE
    "LINKER:--undefined=PyInit_${module},--gc-sections"
    "LINKER:--version-script=${PROJECT_SOURCE_DIR}/csrc/bindings/exports.map")
  set_target_properties(${module} PROPERTIES PREFIX "" SUFFIX ".so" LINKER_LANGUAGE CXX)
  install(TARGETS ${module} DESTINATION ${KP_STAGE_DIR})
endfunction()
