tracefuse_library(codegen GLOB *.cc PUBLIC tracefuse_graph)
