# Read by find_package(tracefuse). Defines the function tracefuse_add_model and, for a project that
# is built for Linux, the targets tracefuse::tracefuse and tracefuse::program, and TRACEFUSE_HAS_MPI.
get_filename_component(_tracefuse_program ${CMAKE_CURRENT_LIST_DIR}/../../../bin/tracefuse ABSOLUTE)
set_property(GLOBAL PROPERTY TRACEFUSE_PACKAGED_PROGRAM ${_tracefuse_program})
include(${CMAKE_CURRENT_LIST_DIR}/tracefuse_add_model.cmake)
set(TRACEFUSE_HAS_MPI FALSE)
if(NOT CMAKE_SYSTEM_NAME STREQUAL Linux)
  return()
endif()

include(${CMAKE_CURRENT_LIST_DIR}/tracefuse-targets.cmake)
# Only the C++ API has abseil's types.
find_package(absl QUIET)
if(NOT absl_FOUND)
  set_property(TARGET tracefuse::tracefuse PROPERTY INTERFACE_LINK_LIBRARIES "")
endif()
if(EXISTS ${CMAKE_CURRENT_LIST_DIR}/../../libtracefuse_mpi.so)
  set(TRACEFUSE_HAS_MPI TRUE)
endif()
