# tracefuse_add_model(NAME MODEL path [SHARED] [OPTIONS flag...])
#
# Declares the library target NAME, with the header NAME.h. The model is compiled at build time, and
# again whenever one of its files changes. OPTIONS go to `tracefuse compile`. Unless they have a
# --target, the library is for the platform that the project is built for. SHARED also sets
# NAME_RUNTIME_FILE, the file that a program loads.
#
# The program is TRACEFUSE_EXECUTABLE if that is set, and otherwise the one in this package, or
# on the PATH.

# Sets `result` to the triple of the platform that the project's compiler writes code for.
function(_tracefuse_find_triple result)
  set(language CXX)
  if(CMAKE_C_COMPILER_LOADED)
    set(language C)
  endif()
  # A toolchain file need not name the processor, and it does not tell musl from glibc.
  set(machine "${CMAKE_${language}_COMPILER_TARGET}")
  if(NOT machine AND MSVC)
    set(machine "${CMAKE_${language}_COMPILER_ARCHITECTURE_ID}")
  elseif(NOT machine)
    separate_arguments(flags NATIVE_COMMAND "${CMAKE_${language}_COMPILER_ARG1} ${CMAKE_${language}_FLAGS}")
    execute_process(COMMAND "${CMAKE_${language}_COMPILER}" ${flags} -dumpmachine
      OUTPUT_VARIABLE machine OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  endif()

  set(platform "${CMAKE_SYSTEM_NAME} ${machine} ${CMAKE_SIZEOF_VOID_P}")
  if(platform MATCHES " wasm32")
    set(triple wasm32-wasip1)
  elseif(platform MATCHES "^Windows (x64|x86_64).* 8$")
    set(triple x86_64-windows-msvc)
    if(MINGW)
      set(triple x86_64-windows-gnu)
    endif()
  elseif(platform MATCHES "^Linux (x86_64|aarch64)-.* 8$")
    set(triple ${CMAKE_MATCH_1}-linux-gnu)
    # musl-gcc is a wrapper round a compiler for glibc, so only its folders tell.
    if("${machine} ${CMAKE_${language}_IMPLICIT_INCLUDE_DIRECTORIES}" MATCHES "(-|/)musl")
      string(REPLACE gnu musl triple ${triple})
    endif()
  elseif(platform MATCHES "^Linux arm(v[78][a-z]*)?-.*gnueabihf 4$")
    set(triple armv7-linux-gnueabihf)
  elseif(platform MATCHES "^Generic[^ ]* (x86_64|aarch64)-.* 8$")
    set(triple ${CMAKE_MATCH_1}-none-elf)
  elseif(platform MATCHES "^Generic[^ ]* armv7a?-.*eabihf 4$" OR (platform MATCHES "^Generic[^ ]* arm-.* 4$"
         AND CMAKE_${language}_FLAGS MATCHES "-mfpu=neon"))
    set(triple armv7-none-eabihf)
  else()
    message(FATAL_ERROR "tracefuse writes no libraries for '${machine}' on ${CMAKE_SYSTEM_NAME}. "
      "If one of its targets will do, name that with OPTIONS --target.")
  endif()
  set(${result} ${triple} PARENT_SCOPE)
endfunction()

function(tracefuse_add_model name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "SHARED" "MODEL" "OPTIONS")
  if(NOT ARG_MODEL OR ARG_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "usage: tracefuse_add_model(NAME MODEL path [SHARED] [OPTIONS flag...])")
  endif()
  get_property(packaged GLOBAL PROPERTY TRACEFUSE_PACKAGED_PROGRAM)
  if(NOT TRACEFUSE_EXECUTABLE AND TARGET tracefuse::program)
    set(TRACEFUSE_EXECUTABLE $<TARGET_FILE:tracefuse::program>)
  elseif(NOT TRACEFUSE_EXECUTABLE AND packaged)
    set(TRACEFUSE_EXECUTABLE "${packaged}")
  endif()
  find_program(TRACEFUSE_EXECUTABLE tracefuse NO_CMAKE_FIND_ROOT_PATH REQUIRED)

  if(ARG_OPTIONS MATCHES "(^|;)--target[=;]([^;]+)")
    set(triple ${CMAKE_MATCH_2})
  else()
    _tracefuse_find_triple(triple)
    list(APPEND ARG_OPTIONS --target ${triple})
  endif()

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
  set(library lib${name}.a)
  set(needs)
  set(loaded)
  if(triple MATCHES "linux")
    set(needs m -pthread ${CMAKE_DL_LIBS})
    if(ARG_SHARED)
      set(library lib${name}.so)
      set(${name}_RUNTIME_FILE "${folder}/${library}" PARENT_SCOPE)
    endif()
  elseif(triple MATCHES "windows|mingw")
    if(ARG_SHARED)
      set(library lib${name}.dll.a)
      set(loaded "${folder}/${name}.dll")
      set(${name}_RUNTIME_FILE "${loaded}" PARENT_SCOPE)
    endif()
    if(triple MATCHES "msvc")
      string(REGEX REPLACE "^lib(.*)\\.a$" "\\1.lib" library ${library})
    endif()
  elseif(ARG_SHARED)
    message(FATAL_ERROR "A program for ${triple} can link only the static library of ${name}.")
  endif()

  set(outputs "${folder}/${library}" "${folder}/${name}.h" ${loaded})
  add_custom_command(OUTPUT ${outputs}
    COMMAND "${TRACEFUSE_EXECUTABLE}" compile "${model}" --name ${name} -o "${folder}" ${ARG_OPTIONS}
    DEPENDS ${files} "${TRACEFUSE_EXECUTABLE}"
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
    COMMENT "Compiling the model ${name}"
    VERBATIM)
  add_custom_target(${name}_compile DEPENDS ${outputs})

  add_library(${name} INTERFACE)
  add_dependencies(${name} ${name}_compile)
  target_include_directories(${name} INTERFACE "${folder}")
  target_link_libraries(${name} INTERFACE "${folder}/${library}" ${needs})
endfunction()
