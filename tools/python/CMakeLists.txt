# The extension module, for the Python that Python_EXECUTABLE names. In the build tree the package
# is importable with PYTHONPATH=build/python. The component "wheel" installs it with all it needs.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind REQUIRED CONFIG)

nanobind_add_module(tracefuse_python STABLE_ABI NB_SUPPRESS_WARNINGS NOMINSIZE NOSTRIP
  arrays.cc derivatives.cc dispatcher.cc functions.cc gpu_arrays.cc interpreter.cc parallel.cc)
tracefuse_target_options(tracefuse_python)
set_source_files_properties(derivatives.cc functions.cc gpu_arrays.cc parallel.cc PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)
set_source_files_properties(interpreter.cc PROPERTIES
  COMPILE_DEFINITIONS TRACEFUSE_VERSION="${PROJECT_VERSION}")
target_link_libraries(tracefuse_python PRIVATE tracefuse_tracing)
# TensorFlow and JAX have their own LLVM, protobuf and abseil, which must never meet ours.
set(exports PyInit__core)
if(SKBUILD)
  string(APPEND exports "; tracefuse_*")
endif()
file(CONFIGURE OUTPUT exports.map CONTENT "{ global: ${exports}; local: *; };")
target_link_options(tracefuse_python PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/exports.map)

set(package ${PROJECT_BINARY_DIR}/python/tracefuse)
set_target_properties(tracefuse_python PROPERTIES
  OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})
add_dependencies(tracefuse_python tracefuse_cli)
file(MAKE_DIRECTORY ${package})
file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/tracefuse tracefuse/*.py)
foreach(entry ${entries} numpy scipy)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/tracefuse/${entry} ${package}/${entry} SYMBOLIC)
endforeach()
file(CREATE_LINK ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${package}/bin SYMBOLIC)
if(TARGET tracefuse_mpi AND NOT TRACEFUSE_PORTABLE)
  # It goes beside the extension, and uses the machine's own MPI.
  add_dependencies(tracefuse_python tracefuse_mpi)
  file(CREATE_LINK ${PROJECT_BINARY_DIR}/tracing/libtracefuse_mpi.so ${package}/libtracefuse_mpi.so SYMBOLIC)
  install(TARGETS tracefuse_mpi DESTINATION tracefuse COMPONENT wheel EXCLUDE_FROM_ALL)
endif()

if(SKBUILD)
  # The module holds the command line too. For the sake of that one's plugins, it has the C API and
  # answers to the library's name.
  target_compile_options(tracefuse_cli PRIVATE -fPIC)
  target_sources(tracefuse_python PRIVATE $<TARGET_OBJECTS:tracefuse_cli>)
  # Unlike a RUNPATH, an RPATH also finds the libraries that the bundled ones need.
  target_link_options(tracefuse_python PRIVATE
    LINKER:--defsym=tracefuse_command_line=main,-soname,$<TARGET_SONAME_FILE_NAME:tracefuse_shared>
    LINKER:--whole-archive,$<TARGET_FILE:tracefuse_tracing>,--no-whole-archive
    LINKER:--disable-new-dtags,--gc-sections,--as-needed)
  tracefuse_link_portably(tracefuse_python STATIC_RUNTIME)
  set_target_properties(tracefuse_python PROPERTIES INSTALL_RPATH $ORIGIN/lib)
  install(TARGETS tracefuse_python DESTINATION tracefuse COMPONENT wheel)
  tracefuse_bundle_libraries(tracefuse_python tracefuse/lib tracefuse/third-party wheel)
  tracefuse_install_notices(tracefuse/third-party wheel)
  file(GLOB_RECURSE licence ${nanobind_ROOT}/../../nanobind-*.dist-info/*LICENSE)
  install(FILES ${licence} RENAME nanobind DESTINATION tracefuse/third-party COMPONENT wheel)
  # Its licence is at the top of each of its headers.
  install(FILES ${nanobind_ROOT}/../ext/robin_map/include/tsl/robin_growth_policy.h RENAME robin_map
    DESTINATION tracefuse/third-party COMPONENT wheel)
endif()
