# Every build compiles the targets, so that they stay in step. Only tools/check/fuzz/run links them.
add_library(tracefuse_fuzz_targets OBJECT targets.cc)
tracefuse_target_options(tracefuse_fuzz_targets)
target_link_libraries(tracefuse_fuzz_targets PUBLIC tracefuse_driver ${LEVELDB_LIBRARY})

if(CMAKE_CXX_FLAGS MATCHES fuzzer-no-link)
  add_executable(tracefuse_fuzz)
  target_link_libraries(tracefuse_fuzz PRIVATE tracefuse_fuzz_targets -fsanitize=fuzzer)
endif()
