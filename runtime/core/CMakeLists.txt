# What generated code runs on, in this process.
set(everywhere cpu_features.c print.c program.c)
set(linux system_linux.c cpu_quota.c pool.c)
set(cuda cuda_driver.c gpu.c gpu_run.c)
tracefuse_library(runtime_core GLOB ${everywhere} ${linux} ${cuda} PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
target_compile_options(tracefuse_runtime_core PRIVATE -ffreestanding -fvisibility=hidden)

# The same for each platform as bitcode, which goes into its libraries.
enable_language(ASM)
find_program(TRACEFUSE_CLANG NAMES clang-22 REQUIRED)
find_program(TRACEFUSE_LLVM_LINK NAMES llvm-link-22 REQUIRED)
file(GLOB headers CONFIGURE_DEPENDS *.h)
set(x86_64_flags -march=x86-64)
set(aarch64_flags -march=armv8-a -mno-outline-atomics)
set(armv7_flags -march=armv7-a -mfpu=neon -fno-unwind-tables -fno-asynchronous-unwind-tables)
set(wasm32_flags -mcpu=mvp -mbulk-memory -msign-ext -mnontrapping-fptoint)

# Compiles the sources for the triple, under the name that codegen/aot/platforms/platform.cc gives.
function(tracefuse_bitcode name triple)
  string(REGEX MATCH "^[^-]+" architecture ${triple})
  foreach(source ${ARGN})
    add_custom_command(OUTPUT ${name}-${source}.bc
      COMMAND ${TRACEFUSE_CLANG} --target=${triple} ${${architecture}_flags} -std=c11 -O2 -fPIC
              -ffreestanding -nostdlibinc -fno-stack-protector -ffp-contract=off -fno-vectorize
              -fno-slp-vectorize -fno-ident -fvisibility=default -Wall -Wextra -emit-llvm
              -I${PROJECT_SOURCE_DIR} -ffile-prefix-map=${PROJECT_SOURCE_DIR}/=
              -c ${CMAKE_CURRENT_SOURCE_DIR}/${source} -o ${name}-${source}.bc
      DEPENDS ${source} ${headers} VERBATIM)
    list(APPEND parts ${name}-${source}.bc)
  endforeach()
  add_custom_command(OUTPUT ${name}.bc
    COMMAND ${TRACEFUSE_LLVM_LINK} ${parts} -o ${name}.bc DEPENDS ${parts} VERBATIM)
  set(names ${names} ${name} PARENT_SCOPE)
endfunction()

set(library ${everywhere} library.c)
set(none ${library} system_none.c no_pool.c)
set(portable portable_math.c portable_arithmetic.c)
tracefuse_bitcode(x86_64_linux x86_64-linux-gnu ${library} ${linux} ${cuda})
tracefuse_bitcode(aarch64_linux aarch64-linux-gnu ${library} ${linux} ${cuda})
tracefuse_bitcode(armv7_linux armv7-linux-gnueabihf ${library} ${linux} portable_arithmetic.c)
tracefuse_bitcode(x86_64_windows x86_64-windows-gnu ${library} system_windows.c pool.c ${portable})
tracefuse_bitcode(wasm32 wasm32-wasip1 ${library} system_wasm.c no_pool.c portable_math.c)
tracefuse_bitcode(wasm32_libc wasm32-wasip1 stand_alone_libc.c)
tracefuse_bitcode(x86_64_none x86_64-none-elf ${none} ${portable})
tracefuse_bitcode(aarch64_none aarch64-none-elf ${none} ${portable})
tracefuse_bitcode(armv7_none armv7-none-eabihf ${none} ${portable})

list(JOIN names , listed)
list(TRANSFORM names REPLACE .+ ${CMAKE_CURRENT_BINARY_DIR}/\\0.bc OUTPUT_VARIABLE bitcode)
add_library(tracefuse_runtime_bitcode STATIC bitcode.S)
target_compile_options(tracefuse_runtime_bitcode PRIVATE -Wa,-I${CMAKE_CURRENT_BINARY_DIR} -DNAMES=${listed})
set_source_files_properties(bitcode.S PROPERTIES OBJECT_DEPENDS "${bitcode}")
