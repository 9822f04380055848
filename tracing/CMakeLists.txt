add_subdirectory(call)

tracefuse_library(tracing
  GLOB compiled.cc context.cc control_flow.cc custom_op.cc function.cc tape.cc variable.cc
  PUBLIC tracefuse_call tracefuse_codegen Threads::Threads)
target_compile_options(tracefuse_tracing PRIVATE $<$<CONFIG:Release>:-O1>)

# What is installed: one shared library, and the headers that tracefuse.h and c_api.h need.
add_library(tracefuse_shared SHARED c_api.cc)
add_library(tracefuse::tracefuse ALIAS tracefuse_shared)
tracefuse_target_options(tracefuse_shared)
set_target_properties(tracefuse_shared PROPERTIES
  OUTPUT_NAME tracefuse EXPORT_NAME tracefuse INSTALL_RPATH_USE_LINK_PATH ON
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
target_compile_features(tracefuse_shared PUBLIC cxx_std_20)
target_include_directories(tracefuse_shared PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}> $<INSTALL_INTERFACE:include/tracefuse>)
target_link_libraries(tracefuse_shared
  PUBLIC absl::statusor absl::strings absl::flat_hash_set absl::inlined_vector
  PRIVATE tracefuse_tracing)
target_link_options(tracefuse_shared PRIVATE
  LINKER:--whole-archive,$<TARGET_FILE:tracefuse_tracing>,$<TARGET_FILE:tracefuse_graph>,--no-whole-archive)

install(TARGETS tracefuse_shared EXPORT tracefuse)
install(EXPORT tracefuse NAMESPACE tracefuse:: FILE tracefuse-targets.cmake DESTINATION lib/cmake/tracefuse)
install(FILES ${PROJECT_SOURCE_DIR}/cmake/tracefuse-config.cmake DESTINATION lib/cmake/tracefuse)
foreach(header
    graph/attr graph/autodiff graph/builder graph/dtype graph/graph graph/op_def graph/primitive
    graph/shape graph/signature graph/status graph/tensor graph/io/export graph/ops/functions
    graph/ops/raw tracing/c_api tracing/context tracing/custom_op tracing/function tracing/tape
    tracing/tracefuse tracing/variable)
  cmake_path(GET header PARENT_PATH folder)
  install(FILES ${PROJECT_SOURCE_DIR}/${header}.h DESTINATION include/tracefuse/${folder})
endforeach()
