# How the project's own targets are declared.

# Gives a target the project's warnings and floating-point rules.
function(tracefuse_target_options target)
  target_compile_options(${target} PRIVATE
    -Wall -Wextra -Wno-sign-compare -Wno-missing-field-initializers -ffp-contract=off)
endfunction()

option(TRACEFUSE_PRECOMPILE "Parse the common headers once for each large target. Needs clang" OFF)

# tracefuse_precompile(TARGET [header...])
#
# The standard library and abseil take most of a small file's time, in the build and in clang-tidy.
function(tracefuse_precompile target)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cc$")
  list(LENGTH sources count)
  if(NOT TRACEFUSE_PRECOMPILE OR count LESS 4)
    return()
  endif()
  target_precompile_headers(${target} PRIVATE ${PROJECT_SOURCE_DIR}/cmake/common_headers.h ${ARGN})
  # Files of one target differ in their -O, and ccache needs a header that is the same every time.
  target_compile_options(${target} PRIVATE "SHELL:-Xclang -fno-validate-pch" "SHELL:-Xclang -fno-pch-timestamp")
endfunction()

# tracefuse_library(NAME [GLOB pattern...] [PUBLIC target...] [PRIVATE target...])
#
# Declares tracefuse_NAME from the files that match the patterns, below the current folder.
function(tracefuse_library name)
  cmake_parse_arguments(ARG "" "" "GLOB;PUBLIC;PRIVATE" ${ARGN})
  file(GLOB sources CONFIGURE_DEPENDS ${ARG_GLOB})
  add_library(tracefuse_${name} STATIC ${sources})
  target_include_directories(tracefuse_${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
  target_link_libraries(tracefuse_${name} PUBLIC ${ARG_PUBLIC} PRIVATE ${ARG_PRIVATE})
  tracefuse_target_options(tracefuse_${name})
  set_property(GLOBAL APPEND PROPERTY TRACEFUSE_LIBRARIES tracefuse_${name})
endfunction()

# Installs the licences of the code that our binaries hold, as Debian's packages state them.
function(tracefuse_install_notices destination component)
  if(TRACEFUSE_PORTABLE)
    set(linked_in libzip-dev libleveldb-dev libsnappy-dev libzstd-dev zlib1g-dev libstdc++6)
  endif()
  foreach(package liblld-22-dev llvm-22-dev libmlir-22-dev libabsl-dev libprotobuf-dev libcli11-dev
                  nlohmann-json3-dev libflatbuffers-dev ${linked_in})
    install(FILES /usr/share/doc/${package}/copyright RENAME ${package}
      DESTINATION ${destination} COMPONENT ${component} OPTIONAL)
  endforeach()
endfunction()

# Installs the shared libraries that a target needs and that not every Linux has, with their licences.
function(tracefuse_bundle_libraries target destination notices component)
  string(CONFIGURE [[
    file(GET_RUNTIME_DEPENDENCIES RESOLVED_DEPENDENCIES_VAR libraries MODULES "$<TARGET_FILE:@target@>"
      PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|gcc_s|stdc\\+\\+|z)\\.so")
    foreach(library ${libraries})
      # A wheel holds no links, so each is copied under the name that is asked for.
      cmake_path(GET library FILENAME name)
      file(REAL_PATH ${library} file)
      file(INSTALL ${file} TYPE FILE RENAME ${name} DESTINATION ${CMAKE_INSTALL_PREFIX}/@destination@)
      execute_process(COMMAND dpkg-query --search */${name} OUTPUT_VARIABLE owner ERROR_QUIET)
      if(owner MATCHES "^([^:]+):")
        file(INSTALL /usr/share/doc/${CMAKE_MATCH_1}/copyright TYPE FILE RENAME ${CMAKE_MATCH_1}
          DESTINATION ${CMAKE_INSTALL_PREFIX}/@notices@)
      endif()
    endforeach()
  ]] code @ONLY)
  install(CODE "${code}" COMPONENT ${component})
endfunction()
