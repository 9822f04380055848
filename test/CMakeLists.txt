find_package(GTest REQUIRED)
include(GoogleTest)

# tracefuse_test(FOLDER target...)
#
# Builds the sources in test/FOLDER into one program, and registers its tests with CTest.
function(tracefuse_test folder)
  string(REPLACE "/" "_" name ${folder}_test)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cc)
  add_executable(${name} ${sources})
  tracefuse_target_options(${name})
  tracefuse_precompile(${name} <gmock/gmock.h>)
  # Tests spend their time in the libraries, so optimising them only slows the build.
  target_compile_options(${name} PRIVATE -O0)
  target_link_libraries(${name} PRIVATE ${ARGN} GTest::gmock GTest::gtest_main)
  # The disabled tests are parts of the MPI tests below, and make no sense alone.
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 TEST_FILTER -*DISABLED_*
    PROPERTIES LABELS ${folder})
endfunction()
tracefuse_test(codegen tracefuse_codegen)

add_library(cuda_stand_in SHARED codegen/cuda/stand_in/stand_in.cc)
target_include_directories(cuda_stand_in PRIVATE ${PROJECT_SOURCE_DIR})
set_target_properties(cuda_stand_in PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY stand_in)
tracefuse_test(codegen/cuda tracefuse_codegen cuda_stand_in)

tracefuse_test(graph/io tracefuse_io ${LEVELDB_LIBRARY})
tracefuse_test(importers tracefuse_driver tracefuse_proto)
set_source_files_properties(importers/written_test.cc tracing/functions_test.cc PROPERTIES
  COMPILE_DEFINITIONS TRACEFUSE_WRITTEN_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}/importers/written")
tracefuse_test(passes tracefuse_driver)
tracefuse_test(runtime tracefuse_driver)

find_package(nlohmann_json REQUIRED)
tracefuse_test(cli tracefuse_driver tracefuse_proto nlohmann_json::nlohmann_json)
add_dependencies(cli_test tracefuse_cli)
target_compile_definitions(cli_test PRIVATE
  TRACEFUSE_PROGRAM_FOLDER="$<TARGET_FILE_DIR:tracefuse_cli>"
  TRACEFUSE_SOURCE_FOLDER="${PROJECT_SOURCE_DIR}")

tracefuse_test(layers)
tracefuse_test(codegen/aot tracefuse_codegen tracefuse_io)
add_dependencies(codegen_aot_test tracefuse_cli)
target_sources(codegen_aot_test PRIVATE
  ../runtime/core/portable_arithmetic.c ../runtime/core/portable_math.c)
set_source_files_properties(../runtime/core/portable_arithmetic.c ../runtime/core/portable_math.c
  PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
foreach(test layers_test codegen_aot_test)
  target_compile_definitions(${test} PRIVATE
    TRACEFUSE_PROGRAM_FOLDER="$<TARGET_FILE_DIR:tracefuse_cli>"
    TRACEFUSE_SOURCE_FOLDER="${PROJECT_SOURCE_DIR}")
endforeach()

tracefuse_test(tracing tracefuse_internal)
target_sources(tracing_test PRIVATE graph/op_table.cc)
add_executable(c_api_test tracing/c_api_test.c)
set_target_properties(c_api_test PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
target_compile_options(c_api_test PRIVATE -Wall -pedantic-errors)
target_link_libraries(c_api_test PRIVATE tracefuse::tracefuse)
add_test(NAME c_api COMMAND c_api_test)
set_tests_properties(c_api PROPERTIES LABELS examples)

tracefuse_test(graph tracefuse_graph)
tracefuse_test(codegen/op_kernels tracefuse_codegen)
target_sources(codegen_op_kernels_test PRIVATE graph/op_table.cc)
set_source_files_properties(graph/op_table.cc PROPERTIES
  COMPILE_DEFINITIONS TRACEFUSE_RECORDS_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}/graph")

# What find_package(tracefuse) would give the examples.
if(TARGET tracefuse_mpi)
  set(TRACEFUSE_HAS_MPI TRUE)
endif()
add_subdirectory(${PROJECT_SOURCE_DIR}/docs/examples examples)
add_dependencies(tracing_test example_plugin)
target_compile_definitions(tracing_test PRIVATE TRACEFUSE_PLUGIN="$<TARGET_FILE:example_plugin>")

# The tests of a parallel device hold across processes too. Each rank runs them all, in one order.
if(TRACEFUSE_HAS_MPI AND MPIRUN)
  function(tracefuse_mpi_test name processes filter)
    add_test(NAME mpi_${name} COMMAND ${MPIRUN} -n ${processes} $<TARGET_FILE:tracing_test>
      --gtest_brief=1 --gtest_also_run_disabled_tests --gtest_filter=${filter})
    set_tests_properties(mpi_${name} PROPERTIES TIMEOUT 200 ENVIRONMENT
      "OMPI_ALLOW_RUN_AS_ROOT=1;OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1;OMPI_MCA_rmaps_base_oversubscribe=1" ${ARGN})
  endfunction()
  tracefuse_mpi_test(two_by_two 2 FourReplicas.*)
  tracefuse_mpi_test(four_by_one 4 FourReplicas.*-*Thousand*)  # That takes long on few cores.
  tracefuse_mpi_test(a_rank_exits 2 *.ARankExits PASS_REGULAR_EXPRESSION "rank 1 has failed")
  tracefuse_mpi_test(a_rank_is_killed 2 *.ARankIsKilled PASS_REGULAR_EXPRESSION "rank 1.*signal 9")
  tracefuse_mpi_test(a_rank_is_late 2 *.ARankIsLate PASS_REGULAR_EXPRESSION "time limit.*rank 0 has failed")
endif()

if(TRACEFUSE_BUILD_PYTHON)
  add_test(NAME python COMMAND ${Python_EXECUTABLE} -m pytest -q WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  add_test(NAME platforms COMMAND ${Python_EXECUTABLE} -m pytest -q test/platforms
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  add_test(NAME differential
    COMMAND ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/tools/check/differential --count 300)
  set_tests_properties(python platforms differential PROPERTIES
    ENVIRONMENT "PYTHONPATH=${PROJECT_BINARY_DIR}/python;PYTHONDONTWRITEBYTECODE=1" COST 100)
endif()
