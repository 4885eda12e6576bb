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

function(secheap_add_folders)
  foreach(folder IN LISTS ARGN)
    if(EXISTS "${PROJECT_SOURCE_DIR}/${folder}/CMakeLists.txt")
      add_subdirectory(${folder})
    endif()
  endforeach()
endfunction()

secheap_add_folders(core)

if(SECHEAP_BUILD_TOOLS)
  include(cmake/Libraries.cmake)
  if(WIN32)
    include(cmake/Detours.cmake)
    secheap_add_folders(hookdll/inject hookdll)
  elseif(TARGET secheap)
    secheap_stage(secheap)
  endif()
  secheap_add_folders(injector installer examples)
endif()

if(SECHEAP_BUILD_TESTS)
  enable_testing()
  include(cmake/Testing.cmake)
  file(GLOB suites RELATIVE "${PROJECT_SOURCE_DIR}" CONFIGURE_DEPENDS tests/*/CMakeLists.txt)
  list(TRANSFORM suites REPLACE "/CMakeLists.txt" "")
  list(REMOVE_ITEM suites tests/support)
  secheap_add_folders(tests/support ${suites} bench)
endif()
