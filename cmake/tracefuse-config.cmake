# Read by find_package(tracefuse). Defines the target tracefuse::tracefuse, and the function
# tracefuse_add_model.
include(CMakeFindDependencyMacro)
find_dependency(absl)
include(${CMAKE_CURRENT_LIST_DIR}/tracefuse-targets.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/tracefuse_add_model.cmake)
