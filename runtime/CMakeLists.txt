tracefuse_library(runtime GLOB *.cc PUBLIC tracefuse_graph)
tracefuse_precompile(tracefuse_runtime)
