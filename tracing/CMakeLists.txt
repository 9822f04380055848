add_subdirectory(driver)

tracefuse_library(tracing
  GLOB *.cc eager/*.cc functions/*.cc transforms/*.cc c/*.cc parallel/*.cc
  PUBLIC tracefuse_driver tracefuse_codegen Threads::Threads
  PRIVATE absl::cleanup ${CMAKE_DL_LIBS})
tracefuse_precompile(tracefuse_tracing)
# Only the files that every eager op or compiled call goes through are worth the time to optimise.
get_target_property(sources tracefuse_tracing SOURCES)
list(FILTER sources EXCLUDE REGEX "/(context|eager_op|handles|jit_graph|reduce)\\.cc$")
set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)
set_property(SOURCE c/values.cc PROPERTY COMPILE_DEFINITIONS TRACEFUSE_VERSION="${PROJECT_VERSION}")

# What programs link: one shared library with everything, so that a program and its plugins see the
# same registries.
tracefuse_stage_public_headers()
file(CONFIGURE OUTPUT empty.c CONTENT "")
add_library(tracefuse_shared SHARED ${CMAKE_CURRENT_BINARY_DIR}/empty.c)
add_library(tracefuse::tracefuse ALIAS tracefuse_shared)
set_target_properties(tracefuse_shared PROPERTIES
  OUTPUT_NAME tracefuse EXPORT_NAME tracefuse INSTALL_RPATH_USE_LINK_PATH ON
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
target_compile_features(tracefuse_shared INTERFACE cxx_std_20)
target_include_directories(tracefuse_shared INTERFACE
  $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include> $<INSTALL_INTERFACE:include>)
target_link_libraries(tracefuse_shared
  PUBLIC absl::statusor absl::strings absl::inlined_vector absl::function_ref
  PRIVATE tracefuse_tracing)
get_property(libraries GLOBAL PROPERTY TRACEFUSE_LIBRARIES)
foreach(library ${libraries})
  target_link_options(tracefuse_shared PRIVATE
    LINKER:--whole-archive,$<TARGET_FILE:${library}>,--no-whole-archive)
endforeach()
target_link_options(tracefuse_shared PRIVATE LINKER:-Bsymbolic-functions)
set(hidden "descriptor_table_*; *3lld*;")
if(TRACEFUSE_STATIC_LLVM)
  # So that only the parts of LLVM that we call stay, and a program can have an LLVM of its own.
  string(APPEND hidden " *4llvm*; *4mlir*; LLVM*;")
  target_link_options(tracefuse_shared PRIVATE LINKER:--gc-sections)
endif()
file(CONFIGURE OUTPUT hidden.map CONTENT "{ local: ${hidden} };")
target_link_options(tracefuse_shared PRIVATE LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/hidden.map)

# The same library with every header, for the project's own programs.
add_library(tracefuse_internal INTERFACE)
target_include_directories(tracefuse_internal INTERFACE ${PROJECT_SOURCE_DIR})
target_link_libraries(tracefuse_internal INTERFACE tracefuse_shared)

# The only part that needs MPI. The library looks for it in its own folder.
find_package(MPI COMPONENTS C)
if(MPI_C_FOUND)
  add_library(tracefuse_mpi MODULE parallel/mpi/module.c)
  tracefuse_target_options(tracefuse_mpi)
  target_include_directories(tracefuse_mpi PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(tracefuse_mpi PRIVATE MPI::MPI_C)
  set_target_properties(tracefuse_mpi PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  add_dependencies(tracefuse_shared tracefuse_mpi)
endif()
