tracefuse_library(graph
  GLOB base/*.cc ir/*.cc primitives/*.cc ops/*.cc autodiff/*.cc
  PUBLIC absl::status absl::statusor absl::strings absl::str_format absl::span absl::inlined_vector
         absl::flat_hash_map absl::flat_hash_set absl::function_ref)
tracefuse_precompile(tracefuse_graph)

# The op library is much code that runs once per node, so it is built for size, which is quicker.
file(GLOB op_sources CONFIGURE_DEPENDS ops/*.cc)
set_source_files_properties(${op_sources} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-Oz>)

add_subdirectory(io)
