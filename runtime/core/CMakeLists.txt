# What generated code runs on, in this process.
tracefuse_library(runtime_core GLOB cores.c cpu_features.c cuda_driver.c gpu.c pool.c print.c program.c
  PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
target_compile_options(tracefuse_runtime_core PRIVATE -ffreestanding -fvisibility=hidden)

# The same and library.c as bitcode, which is linked into every ahead-of-time library.
enable_language(ASM)
find_program(TRACEFUSE_CLANG NAMES clang-22 REQUIRED)
find_program(TRACEFUSE_LLVM_LINK NAMES llvm-link-22 REQUIRED)
file(GLOB headers *.h)
set(x86_64_flags -march=x86-64)
set(aarch64_flags -march=armv8-a -mno-outline-atomics)
foreach(arch x86_64 aarch64)
  set(parts)
  foreach(part cores cpu_features cuda_driver gpu library pool print program)
    add_custom_command(OUTPUT ${arch}-${part}.bc
      COMMAND ${TRACEFUSE_CLANG} --target=${arch}-linux-gnu ${${arch}_flags} -std=c11 -O2 -fPIC
              -ffreestanding -nostdlibinc -fno-stack-protector -Wall -Wextra -emit-llvm
              -I${PROJECT_SOURCE_DIR} -ffile-prefix-map=${PROJECT_SOURCE_DIR}/=
              -c ${CMAKE_CURRENT_SOURCE_DIR}/${part}.c -o ${arch}-${part}.bc
      DEPENDS ${part}.c ${headers} VERBATIM)
    list(APPEND parts ${arch}-${part}.bc)
  endforeach()
  add_custom_command(OUTPUT ${arch}.bc
    COMMAND ${TRACEFUSE_LLVM_LINK} ${parts} -o ${arch}.bc DEPENDS ${parts} VERBATIM)
  list(APPEND bitcode ${CMAKE_CURRENT_BINARY_DIR}/${arch}.bc)
endforeach()
add_library(tracefuse_runtime_bitcode STATIC bitcode.S)
target_compile_options(tracefuse_runtime_bitcode PRIVATE -Wa,-I${CMAKE_CURRENT_BINARY_DIR})
set_source_files_properties(bitcode.S PROPERTIES OBJECT_DEPENDS "${bitcode}")
