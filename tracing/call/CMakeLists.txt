tracefuse_library(call GLOB *.cc PUBLIC tracefuse_passes tracefuse_runtime tracefuse_io)
target_compile_options(tracefuse_call PRIVATE $<$<CONFIG:Release>:-O1>)
