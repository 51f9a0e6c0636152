# The last install step describes what was installed, so that a wheel carries its manifest too.
install(CODE "
  execute_process(
    COMMAND [[${Python_EXECUTABLE}]] -B -m kernelproof.builder.describe
      \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/${KP_STAGE_DIR}\"
      [[--root=${PROJECT_SOURCE_DIR}]] [[--backend=${KP_BACKEND}]] [[--arch=${KP_ARCH}]]
      [[--compiler=${KP_COMPILER}]] [[--flags=${KP_FLAGS}]] [[--runtime=${KP_HOST_RUNTIME}]]
    WORKING_DIRECTORY [[${PROJECT_SOURCE_DIR}/python]]
    COMMAND_ERROR_IS_FATAL ANY)
")
