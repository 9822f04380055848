add_subdirectory(call)

tracefuse_library(tracing GLOB *.cc PUBLIC tracefuse_call tracefuse_codegen Threads::Threads)
target_compile_options(tracefuse_tracing PRIVATE $<$<CONFIG:Release>:-O1>)
