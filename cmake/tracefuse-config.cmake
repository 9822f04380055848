# Read by find_package(tracefuse). Defines the target tracefuse::tracefuse.
include(CMakeFindDependencyMacro)
find_dependency(absl)
include(${CMAKE_CURRENT_LIST_DIR}/tracefuse-targets.cmake)
