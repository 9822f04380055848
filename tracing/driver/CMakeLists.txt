tracefuse_library(driver GLOB *.cc PUBLIC tracefuse_passes tracefuse_runtime tracefuse_io)
target_compile_options(tracefuse_driver PRIVATE $<$<CONFIG:Release>:-O1>)
