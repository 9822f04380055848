tracefuse_library(runtime GLOB *.cc PUBLIC tracefuse_graph)
