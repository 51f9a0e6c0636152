# The xllm_* extension modules: each is its ops' bindings, linked to a back end's kernels.
include(ExternalProject)
include(cmake/ops.cmake)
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

# Defines and installs <module>.so from the sources or objects that follow.
function(kp_add_module module)
  # Nothing else is exported, so modules of several back ends cannot bind to each other.
  set(exports "${PROJECT_BINARY_DIR}/${module}.map")
  file(CONFIGURE OUTPUT "${exports}" CONTENT "{ global: PyInit_${module}; local: *; };\n")
  add_library(${module} MODULE ${ARGN})
  add_dependencies(${module} bindings)
  target_link_libraries(${module} PRIVATE "${KP_BINDINGS}")
  target_link_options(${module} PRIVATE
    "LINKER:--undefined=PyInit_${module},--gc-sections" "LINKER:--version-script=${exports}")
  set_target_properties(${module} PROPERTIES PREFIX "" SUFFIX ".so" LINKER_LANGUAGE CXX)
  install(TARGETS ${module} DESTINATION ${KP_STAGE_DIR})
endfunction()
