# Read by find_package(tracefuse). Defines the targets tracefuse::tracefuse and tracefuse::program,
# the function tracefuse_add_model, and TRACEFUSE_HAS_MPI.
include(CMakeFindDependencyMacro)
find_dependency(absl)
include(${CMAKE_CURRENT_LIST_DIR}/tracefuse-targets.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/tracefuse_add_model.cmake)
set(TRACEFUSE_HAS_MPI FALSE)
if(EXISTS ${CMAKE_CURRENT_LIST_DIR}/../../libtracefuse_mpi.so)
  set(TRACEFUSE_HAS_MPI TRUE)
endif()
