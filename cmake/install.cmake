# What `cmake --install` and CPack deliver. The MPI module is a component of its own, so that the
# main package does not depend on MPI.
include(CMakePackageConfigHelpers)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME main)
set(config_folder lib/cmake/tracefuse)

install(TARGETS tracefuse_shared tracefuse_cli EXPORT tracefuse
  RUNTIME DESTINATION bin LIBRARY DESTINATION lib)
install(DIRECTORY ${PROJECT_BINARY_DIR}/include/tracefuse DESTINATION include)
if(TARGET tracefuse_mpi)
  install(TARGETS tracefuse_mpi DESTINATION lib COMPONENT mpi)
endif()

# A project for any architecture can have its models compiled.
write_basic_package_version_file(tracefuse-config-version.cmake
  COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)
install(EXPORT tracefuse NAMESPACE tracefuse:: FILE tracefuse-targets.cmake DESTINATION ${config_folder})
install(FILES cmake/tracefuse-config.cmake cmake/tracefuse_add_model.cmake
  ${PROJECT_BINARY_DIR}/tracefuse-config-version.cmake DESTINATION ${config_folder})

install(FILES LICENSE DESTINATION share/doc/tracefuse RENAME copyright)
install(FILES cmake/README NOTICE DESTINATION share/doc/tracefuse)
install(DIRECTORY docs/ DESTINATION share/doc/tracefuse/manual)
tracefuse_install_notices(share/doc/tracefuse/third-party main)

set(CPACK_GENERATOR DEB TGZ)
if(TRACEFUSE_PORTABLE)
  set(CPACK_GENERATOR TGZ)
  tracefuse_link_portably(tracefuse_shared)
  tracefuse_link_portably(tracefuse_cli)
  target_link_options(tracefuse_shared PRIVATE LINKER:-z,defs)  # Shows what newer_glibc.c lacks.
  # What the package brings lies apart, where a user's own program does not come upon it.
  set_target_properties(tracefuse_shared PROPERTIES
    INSTALL_RPATH $ORIGIN/tracefuse INSTALL_RPATH_USE_LINK_PATH OFF)
  set_property(TARGET tracefuse_cli APPEND PROPERTY INSTALL_RPATH $ORIGIN/../lib/tracefuse)
  install(PROGRAMS ${TRACEFUSE_PORTABLE}/libstdc++.so.6 DESTINATION lib/tracefuse)
  tracefuse_bundle_libraries(tracefuse_shared lib/tracefuse share/doc/tracefuse/third-party main)
endif()
set(CPACK_PACKAGE_CONTACT "The tracefuse maintainers")
set(CPACK_DEBIAN_MAIN_DESCRIPTION "It traces C++ and C functions, or loads TensorFlow models, and \
turns them into fused\nnative code: to call at once, or as a small C library.")
set(CPACK_COMPONENTS_ALL main)
if(TARGET tracefuse_mpi)
  list(APPEND CPACK_COMPONENTS_ALL mpi)
endif()
set(CPACK_STRIP_FILES ON)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_MAIN_PACKAGE_NAME tracefuse)
set(CPACK_DEBIAN_MAIN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_MAIN_PACKAGE_RECOMMENDS "libabsl-dev, graphviz")
set(CPACK_DEBIAN_MAIN_PACKAGE_SUGGESTS tracefuse-mpi)
set(CPACK_DEBIAN_MPI_PACKAGE_DEPENDS "tracefuse (= ${PROJECT_VERSION})")
set(CPACK_DEBIAN_MPI_DESCRIPTION "This module lets its parallel device span the processes of an MPI job.")
include(CPack)
