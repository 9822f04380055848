# Links the program, the library and the Python module so that they run on any x86-64 Linux with
# glibc 2.28. The code is compiled as ever: symbols get their versions only when they are linked.
set(TRACEFUSE_PORTABLE "" CACHE PATH "A folder that tools/portable/prepare has filled")

# tracefuse_link_portably(TARGET [STATIC_RUNTIME])
#
# The C++ runtime is linked in, or else is the one that the package brings in lib/tracefuse.
function(tracefuse_link_portably target)
  if(NOT TRACEFUSE_PORTABLE)
    return()
  endif()
  set(old ${TRACEFUSE_PORTABLE}/old)
  set(gcc /usr/lib/gcc/x86_64-linux-gnu/12)
  # Debian's shared libraries stay on the command line, but the archives come first and leave them
  # unneeded.
  target_link_options(${target} PRIVATE
    --sysroot=${old}/x86_64-conda-linux-gnu/sysroot --gcc-install-dir=${gcc} -pthread -nostdlib++
    -L${old}/lib -L${TRACEFUSE_PORTABLE}/archives
    LINKER:--as-needed,--gc-sections,--allow-shlib-undefined)
  target_link_libraries(${target} PRIVATE tracefuse_newer_glibc -ldl -lrt)
  if("STATIC_RUNTIME" IN_LIST ARGN)
    target_link_libraries(${target} PRIVATE ${gcc}/libstdc++.a)
  else()
    target_link_libraries(${target} PRIVATE -l:libstdc++.so.6)
  endif()

  get_target_property(type ${target} TYPE)
  if(NOT type STREQUAL EXECUTABLE)
    file(GLOB archives ${TRACEFUSE_PORTABLE}/archives/*.a)
    list(JOIN archives , whole)
    list(FILTER archives EXCLUDE REGEX libabsl_)  # The C++ API has abseil's types.
    list(TRANSFORM archives REPLACE .*/ "")
    list(JOIN archives : hidden)
    target_link_options(${target} PRIVATE
      LINKER:--whole-archive,${whole},--no-whole-archive,--exclude-libs=${hidden})
  endif()
endfunction()

if(TRACEFUSE_PORTABLE)
  set(TRACEFUSE_STATIC_LLVM ON CACHE BOOL "" FORCE)
endif()
add_library(tracefuse_newer_glibc OBJECT EXCLUDE_FROM_ALL cmake/newer_glibc.c)
target_compile_options(tracefuse_newer_glibc PRIVATE -fvisibility=hidden)
