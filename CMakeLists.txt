cmake_minimum_required(VERSION 3.25)
project(tracefuse VERSION 0.1.0 LANGUAGES C CXX)

option(TRACEFUSE_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(TRACEFUSE_BUILD_PYTHON "Build the Python package" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

include(cmake/library.cmake)

find_package(absl REQUIRED)
find_package(Threads REQUIRED)

# In dependency order: each folder uses only those before it.
foreach(folder proto graph runtime/core runtime passes codegen tracing tools)
  add_subdirectory(${folder})
endforeach()

if(TRACEFUSE_BUILD_TESTS)
  enable_testing()
  add_subdirectory(test)
endif()
