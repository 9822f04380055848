# Programs that check their own results. They build against an installed tracefuse:
#   cmake -S docs/examples -B examples -DCMAKE_PREFIX_PATH=PREFIX && cmake --build examples
#   ctest --test-dir examples
cmake_minimum_required(VERSION 3.25)
project(tracefuse_examples LANGUAGES C CXX)

set(CMAKE_C_STANDARD 99)
set(CMAKE_C_EXTENSIONS OFF)
if(NOT TARGET tracefuse::tracefuse)
  find_package(tracefuse REQUIRED)
endif()
enable_testing()

set_directory_properties(PROPERTIES LABELS examples)
add_custom_target(examples)
foreach(source
    trace_and_save.cc train_cnn.cc custom_op.cc custom_pass.cc data_parallel.cc c_api.c)
  cmake_path(GET source STEM name)
  add_executable(example_${name} ${source})
  target_link_libraries(example_${name} PRIVATE tracefuse::tracefuse)
  add_dependencies(examples example_${name})
  add_test(NAME example_${name} COMMAND example_${name})
endforeach()

add_executable(example_jax_gradient jax_gradient.c)
target_link_libraries(example_jax_gradient PRIVATE tracefuse::tracefuse)
add_dependencies(examples example_jax_gradient)
add_test(NAME example_jax_gradient COMMAND example_jax_gradient ${CMAKE_CURRENT_SOURCE_DIR}/energy.jax)

add_test(NAME example_data_parallel_1x4 COMMAND example_data_parallel 4 example_1x4.npz)

# The same program as 2 and 4 processes, and as 2 with 2 threads each.
find_program(MPIRUN mpirun)
if(MPIRUN AND TRACEFUSE_HAS_MPI)
  foreach(layout "2;1" "4;1" "2;2")
    list(POP_FRONT layout processes threads)
    set(test example_data_parallel_${processes}x${threads})
    add_test(NAME ${test}
      COMMAND ${MPIRUN} -n ${processes} $<TARGET_FILE:example_data_parallel> ${threads} ${test}.npz)
    # Open MPI's consent to containers, where the user is root and cores are few.
    set_tests_properties(${test} PROPERTIES LABELS mpi TIMEOUT 120 ENVIRONMENT
      "OMPI_ALLOW_RUN_AS_ROOT=1;OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1;OMPI_MCA_rmaps_base_oversubscribe=1")
  endforeach()
endif()

# A plugin, which lets the command line run a graph with a custom op.
add_library(example_plugin MODULE plugin.c)
target_link_libraries(example_plugin PRIVATE tracefuse::tracefuse)
add_test(NAME example_plugin COMMAND tracefuse::program
  run ${CMAKE_CURRENT_SOURCE_DIR}/plugin.pbtxt --no-constant-folding --plugin $<TARGET_FILE:example_plugin>)
set_tests_properties(example_plugin PROPERTIES LABELS program PASS_REGULAR_EXPRESSION "2 4 6")

# A model that is compiled at build time, into a library that needs nothing of tracefuse.
tracefuse_add_model(halve MODEL halve.pbtxt)
add_executable(example_built_model built_model.c)
target_link_libraries(example_built_model PRIVATE halve)
add_test(NAME example_built_model COMMAND example_built_model)
set_tests_properties(example_built_model PROPERTIES LABELS program)

# The README's program, on a text that takes two calls: 2 [CLS], 2 [SEP], 300 of each piece and 1 [UNK].
tracefuse_add_model(encoder MODEL encoder.pbtxt OPTIONS --dim sequence_length=1..512
  --shape input_ids=1,sequence_length --shape attention_mask=1,sequence_length
  --shape token_type_ids=1,sequence_length)
add_executable(example_embed embed.c)
target_link_libraries(example_embed PRIVATE encoder m)
file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/vocab.txt "[UNK]\n[CLS]\n[SEP]\nfus\n##ed\nfu\n")
string(REPEAT "Fused " 300 text)
add_test(NAME example_embed COMMAND example_embed vocab.txt "${text}!")
set_tests_properties(example_embed PROPERTIES LABELS program
  PASS_REGULAR_EXPRESSION "^0.0024 0.0047 0.0047 0.7071 0.7071 0.0000")
