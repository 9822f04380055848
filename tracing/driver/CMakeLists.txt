tracefuse_library(driver GLOB *.cc PUBLIC tracefuse_codegen tracefuse_io)
target_compile_options(tracefuse_driver PRIVATE $<$<CONFIG:Release>:-O1>)
