find_package(MLIR 22.1 REQUIRED CONFIG HINTS /usr/lib/llvm-22)
find_package(LLD REQUIRED CONFIG HINTS ${LLVM_INSTALL_PREFIX})

tracefuse_library(plan GLOB plan/*.cc PUBLIC tracefuse_graph tracefuse_runtime_core absl::hash)

tracefuse_library(codegen
  GLOB *.cc ir/*.cc cpu/*.cc aot/*.cc
  PUBLIC tracefuse_plan
  PRIVATE tracefuse_io tracefuse_runtime tracefuse_runtime_bitcode absl::cleanup absl::str_format
          lldELF lldCommon MLIR LLVM)
target_include_directories(tracefuse_codegen SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS})

# These only call into LLVM's libraries, and optimising the headers' templates doubles their time.
set_source_files_properties(ir/ir.cc ir/jit.cc ir/lower_llvm.cc ir/lower_mlir.cc
  aot/interface.cc aot/link.cc aot/runtime_object.cc
  PROPERTIES COMPILE_OPTIONS -O1)
