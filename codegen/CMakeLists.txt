find_package(MLIR 22.1 REQUIRED CONFIG HINTS /usr/lib/llvm-22)

tracefuse_library(plan GLOB plan/*.cc PUBLIC tracefuse_graph tracefuse_runtime_core absl::hash)

tracefuse_library(codegen
  GLOB *.cc ir/*.cc cpu/*.cc aot/*.cc
  PUBLIC tracefuse_plan
  PRIVATE MLIR LLVM)
target_include_directories(tracefuse_codegen SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS})

# These only call into LLVM's libraries, and optimising the headers' templates doubles their time.
set_source_files_properties(ir/ir.cc ir/jit.cc ir/lower_llvm.cc ir/lower_mlir.cc
  PROPERTIES COMPILE_OPTIONS -O1)
