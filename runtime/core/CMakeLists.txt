# What generated code runs on, in this process. Libraries get the same files as bitcode.
tracefuse_library(runtime_core GLOB cpu_level.c pool.c program.c PUBLIC Threads::Threads)
target_compile_options(tracefuse_runtime_core PRIVATE -ffreestanding)
