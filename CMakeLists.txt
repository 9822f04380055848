cmake_minimum_required(VERSION 3.25)
file(STRINGS pyproject.toml version REGEX "^version = ")
string(REGEX MATCH "[0-9.]+" version "${version}")
project(tracefuse VERSION ${version} DESCRIPTION "A tracing graph compiler" LANGUAGES C CXX)

option(TRACEFUSE_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(TRACEFUSE_INSTALL "Add the rules to install and package" ${PROJECT_IS_TOP_LEVEL})
option(TRACEFUSE_BUILD_PYTHON "Build the Python package" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

include(cmake/library.cmake)
include(cmake/portable.cmake)
include(cmake/public_headers.cmake)
include(cmake/tracefuse_add_model.cmake)

find_package(absl REQUIRED)
find_package(Threads REQUIRED)

# In dependency order: each folder uses only those before it.
foreach(folder proto graph runtime/core runtime passes codegen tracing tools)
  add_subdirectory(${folder})
endforeach()

if(TRACEFUSE_INSTALL)
  include(cmake/install.cmake)
endif()
if(TRACEFUSE_BUILD_TESTS)
  enable_testing()
  add_subdirectory(test)
endif()
