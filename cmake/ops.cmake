# Finds the ops. Each is a folder of csrc/ops, whose bind.cpp names its module. This sets:
#   KP_MODULES        xllm_norm, and so on
#   KP_OPS_<module>   the folders' names
include_guard()
cmake_path(SET KP_OPS_DIR NORMALIZE "${CMAKE_CURRENT_LIST_DIR}/../csrc/ops")

# Sets `result` to the lines of the files that follow that match, and looks again when they change.
function(kp_find_lines result regex)
  set(found)
  foreach(file IN LISTS ARGN)
    file(STRINGS "${file}" lines REGEX "${regex}" ENCODING UTF-8)
    list(APPEND found ${lines})
  endforeach()
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ARGN})
  set(${result} "${found}" PARENT_SCOPE)
endfunction()

# Sets `result` to an op's kernel files for one side: cpu.cpp and cpu/*.cpp, or gpu.cu and gpu/*.cu.
function(kp_kernel_sources result op side suffix)
  file(GLOB sources CONFIGURE_DEPENDS
    "${KP_OPS_DIR}/${op}/${side}.${suffix}" "${KP_OPS_DIR}/${op}/${side}/*.${suffix}")
  set(${result} ${sources} PARENT_SCOPE)
endfunction()

file(GLOB binds CONFIGURE_DEPENDS "${KP_OPS_DIR}/*/bind.cpp")
foreach(bind IN LISTS binds)
  cmake_path(GET bind PARENT_PATH op)
  cmake_path(GET op FILENAME op)
  kp_find_lines(line "^void add_to_" "${bind}")
  if(NOT line MATCHES "^void add_to_(xllm_[a-z0-9_]+)\\([^;]*$")
    message(FATAL_ERROR "csrc/ops/${op}/bind.cpp must define one add_to_xllm_<name>")
  endif()
  list(APPEND KP_MODULES ${CMAKE_MATCH_1})
  list(APPEND KP_OPS_${CMAKE_MATCH_1} ${op})
endforeach()
list(REMOVE_DUPLICATES KP_MODULES)
