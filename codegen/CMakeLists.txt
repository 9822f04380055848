find_package(MLIR 22.1 REQUIRED CONFIG HINTS /usr/lib/llvm-22)
find_package(nlohmann_json REQUIRED)
find_package(LLD REQUIRED CONFIG HINTS ${LLVM_INSTALL_PREFIX})

option(TRACEFUSE_STATIC_LLVM "Link LLVM, MLIR and lld in, instead of needing them installed" OFF)
set(llvm_libraries lldELF lldCOFF lldWasm lldCommon MLIR LLVM)
if(TRACEFUSE_STATIC_LLVM)
  # Debian's targets for these archives all pull in the shared libraries, so they go by path. lld
  # takes the members that it needs, in any order.
  file(GLOB llvm_libraries ${LLVM_LIBRARY_DIR}/liblld*.a ${LLVM_LIBRARY_DIR}/libMLIR*.a
       ${LLVM_LIBRARY_DIR}/libLLVM*.a)
  # For link-time optimisation, which we never ask of it, lld refers to Polly and registers every
  # back end. Leaving those out halves the size.
  set(stand_ins -Wl,--defsym=_Z18getPollyPluginInfov=0)
  foreach(unused ${LLVM_TARGETS_TO_BUILD})
    if(NOT unused MATCHES "X86|AArch64|ARM|WebAssembly|NVPTX")
      list(FILTER llvm_libraries EXCLUDE REGEX "libLLVM${unused}[A-Z]")
      foreach(part TargetInfo Target TargetMC AsmPrinter AsmParser)
        string(APPEND stand_ins ,--defsym=LLVMInitialize${unused}${part}=LLVMInitializeX86TargetInfo)
      endforeach()
    endif()
  endforeach()
  # Nor do we ask it to merge Windows manifests, which would take libxml2.
  list(FILTER llvm_libraries EXCLUDE REGEX WindowsManifest)
  foreach(part 11isAvailableEv 21WindowsManifestMerger17getMergedManifestEv 21WindowsManifestMergerC1Ev
               21WindowsManifestMergerD1Ev 21WindowsManifestMerger5mergeENS_15MemoryBufferRefE)
    string(APPEND stand_ins ,--defsym=_ZN4llvm16windows_manifest${part}=0)
  endforeach()
  list(APPEND llvm_libraries z zstd ${stand_ins})
endif()

tracefuse_library(plan
  GLOB plan/*.cc plan/lower/*.cc plan/schedule/*.cc plan/cpu/*.cc plan/gpu/*.cc
  PUBLIC tracefuse_graph tracefuse_runtime_core absl::hash)
tracefuse_precompile(tracefuse_plan)

tracefuse_library(codegen
  GLOB *.cc emit/*.cc cpu/*.cc gpu/*.cc aot/*.cc aot/platforms/*.cc
  PUBLIC tracefuse_plan tracefuse_passes tracefuse_runtime
  PRIVATE nlohmann_json::nlohmann_json tracefuse_io tracefuse_runtime_bitcode absl::cleanup absl::str_format
          ${llvm_libraries})
tracefuse_precompile(tracefuse_codegen)
target_include_directories(tracefuse_codegen SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS})

# These only call into LLVM's libraries, and optimising the headers' templates doubles their time.
set_source_files_properties(emit/gpu.cc emit/ir.cc emit/jit.cc emit/lower_gpu.cc emit/lower_llvm.cc
  emit/lower_mlir.cc emit/portable.cc aot/runtime_object.cc aot/platforms/coff.cc aot/platforms/elf.cc
  gpu/occupancy.cc aot/platforms/link.cc aot/platforms/wasm.cc emit/wasm_offsets.cc
  PROPERTIES COMPILE_OPTIONS -O1)

# The template of a WebAssembly library's module is compiled in, as a string literal.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS aot/platforms/module.mjs)
file(READ aot/platforms/module.mjs module)
file(CONFIGURE OUTPUT module.inc CONTENT "R\"module(@module@)module\"" @ONLY)
target_include_directories(tracefuse_codegen PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
