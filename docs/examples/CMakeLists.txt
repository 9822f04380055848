# Programs that check their own results. They build against an installed tracefuse:
#   cmake -S docs/examples -B examples -DCMAKE_PREFIX_PATH=PREFIX && cmake --build examples
#   ctest --test-dir examples
cmake_minimum_required(VERSION 3.25)
project(tracefuse_examples LANGUAGES C CXX)

if(NOT TARGET tracefuse::tracefuse)
  find_package(tracefuse REQUIRED)
endif()
enable_testing()

foreach(source trace_and_save.cc train_cnn.cc custom_op.cc c_api.c)
  cmake_path(GET source STEM name)
  add_executable(example_${name} ${source})
  set_target_properties(example_${name} PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
  target_link_libraries(example_${name} PRIVATE tracefuse::tracefuse)
  add_test(NAME example_${name} COMMAND example_${name})
endforeach()
