# tracefuse_add_model(NAME MODEL path [SHARED] [OPTIONS flag...])
#
# Declares the library target NAME, with the header NAME.h. The model is compiled at build time, and
# again whenever one of its files changes. OPTIONS go to `tracefuse compile`.
#
# The program is TRACEFUSE_EXECUTABLE if that is set, and otherwise the one in this package, or
# on the PATH.
function(tracefuse_add_model name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "SHARED" "MODEL" "OPTIONS")
  if(NOT ARG_MODEL OR ARG_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "usage: tracefuse_add_model(NAME MODEL path [SHARED] [OPTIONS flag...])")
  endif()
  if(NOT TRACEFUSE_EXECUTABLE AND TARGET tracefuse::program)
    set(TRACEFUSE_EXECUTABLE $<TARGET_FILE:tracefuse::program>)
  endif()
  find_program(TRACEFUSE_EXECUTABLE tracefuse NO_CMAKE_FIND_ROOT_PATH REQUIRED)
  find_package(Threads REQUIRED)

  get_filename_component(model "${ARG_MODEL}" ABSOLUTE)
  get_filename_component(model_folder "${model}" DIRECTORY)
  set(files "${model}")
  if(IS_DIRECTORY "${model}")
    file(GLOB_RECURSE files CONFIGURE_DEPENDS "${model}/*")
  elseif(model MATCHES "/saved_model\\.pb(txt)?$")
    file(GLOB_RECURSE files CONFIGURE_DEPENDS "${model_folder}/*")
  elseif(model MATCHES "^(.*)\\.meta$")
    file(GLOB files CONFIGURE_DEPENDS "${CMAKE_MATCH_1}.*")
  endif()

  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${name}.tracefuse")
  set(library "${folder}/lib${name}.a")
  if(ARG_SHARED)
    set(library "${folder}/lib${name}.so")
  endif()
  add_custom_command(OUTPUT "${library}" "${folder}/${name}.h"
    COMMAND "${TRACEFUSE_EXECUTABLE}" compile "${model}" --name ${name} -o "${folder}" ${ARG_OPTIONS}
    DEPENDS ${files} "${TRACEFUSE_EXECUTABLE}"
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
    COMMENT "Compiling the model ${name}"
    VERBATIM)
  add_custom_target(${name}_compile DEPENDS "${library}" "${folder}/${name}.h")

  add_library(${name} INTERFACE)
  add_dependencies(${name} ${name}_compile)
  target_include_directories(${name} INTERFACE "${folder}")
  target_link_libraries(${name} INTERFACE "${library}" Threads::Threads m)
endfunction()
