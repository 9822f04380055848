tracefuse_library(passes GLOB *.cc PUBLIC tracefuse_graph)
