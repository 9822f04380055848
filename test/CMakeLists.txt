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
  # Tests spend their time in the libraries, so optimising them only slows the build.
  target_compile_options(${name} PRIVATE -O0)
  target_link_libraries(${name} PRIVATE ${ARGN} GTest::gmock GTest::gtest_main)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)
endfunction()
tracefuse_test(codegen tracefuse_codegen)
