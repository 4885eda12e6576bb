cmake_minimum_required(VERSION 3.25)

project(SecHeap
  VERSION 0.1.0
  DESCRIPTION "A hardened heap for programs that you cannot rebuild"
  LANGUAGES CXX)

include(CMakeDependentOption)
option(SECHEAP_BUILD_TOOLS "Build the command, the hook and the packages, not just the library" ${PROJECT_IS_TOP_LEVEL})
cmake_dependent_option(SECHEAP_BUILD_TESTS "Build the tests and the benchmarks" ON SECHEAP_BUILD_TOOLS OFF)
option(SECHEAP_WERROR "Treat warnings as errors" ${PROJECT_IS_TOP_LEVEL})
set(SECHEAP_DIST_DIR "${PROJECT_BINARY_DIR}/dist" CACHE PATH "Where the products are staged")

include(cmake/Compiler.cmake)
include(cmake/Products.cmake)

add_subdirectory(core)
if(NOT WIN32)
  add_subdirectory(preload)
endif()

if(SECHEAP_BUILD_TOOLS)
  include(cmake/Libraries.cmake)
  if(WIN32)
    include(cmake/Detours.cmake)
    add_subdirectory(inject)
    add_subdirectory(hookdll)
  else()
    secheap_stage(secheap)
  endif()
  add_subdirectory(injector)
  add_subdirectory(installer)
  add_subdirectory(examples)
endif()

if(SECHEAP_BUILD_TESTS)
  enable_testing()
  include(cmake/Testing.cmake)
  foreach(suite support core deploy glibc hook launch linux misuse private project strict sweep triage)
    add_subdirectory(tests/${suite})
  endforeach()
  add_subdirectory(bench)
endif()

include(cmake/BuildTime.cmake)
