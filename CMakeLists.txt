cmake_minimum_required(VERSION 3.22)
project(verbline VERSION 0.1.0 DESCRIPTION "RDMA for any Linux machine, on any Ethernet"
        LANGUAGES C CXX)

option(VERBLINE_BUILD_TESTS "Build the tests, if GoogleTest is installed" ${PROJECT_IS_TOP_LEVEL})
option(VERBLINE_BUILD_BENCHMARKS "Build bench/" ${PROJECT_IS_TOP_LEVEL})
option(VERBLINE_BUILD_EXAMPLES "Build examples/" ${PROJECT_IS_TOP_LEVEL})
option(VERBLINE_WITH_DPDK "Build the DPDK link, if DPDK is installed" ON)
option(VERBLINE_WERROR "Treat compiler warnings as errors" OFF)
set(VERBLINE_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

include(cmake/toolchain.cmake)
include(cmake/dependencies.cmake)
include(cmake/layers.cmake)

add_subdirectory(src)
if(VERBLINE_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(VERBLINE_BUILD_BENCHMARKS)
  add_subdirectory(bench)
endif()
