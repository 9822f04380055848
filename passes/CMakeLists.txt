tracefuse_library(passes
  GLOB *.cc rewriting/*.cc sizes/*.cc tensorflow/*.cc normalize/*.cc optimize/*.cc partition/*.cc primitives/*.cc
       quantized/*.cc
  PUBLIC tracefuse_graph)
tracefuse_precompile(tracefuse_passes)
# The passes chase pointers, which more optimisation hardly speeds up. Only a few have loops over weights.
target_compile_options(tracefuse_passes PRIVATE $<$<CONFIG:Release>:-O1>)
set_source_files_properties(optimize/fold_batch_norm.cc quantized/narrow_products.cc
  quantized/shrink_weights.cc PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
