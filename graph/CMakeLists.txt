tracefuse_library(graph
  GLOB *.cc ops/*.cc
  PUBLIC absl::status absl::statusor absl::strings absl::span absl::inlined_vector
         absl::flat_hash_map absl::flat_hash_set absl::function_ref)
