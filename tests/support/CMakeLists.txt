if(WIN32)
  set(process process_windows.cpp)
else()
  set(process process_linux.cpp)
endif()

# Also usable without Google Test, by the programs that tests run.
add_library(secheap_test_support STATIC files.cpp paths.cpp ${process})
target_include_directories(secheap_test_support PUBLIC ..)
set_property(SOURCE paths.cpp PROPERTY COMPILE_DEFINITIONS
  SECHEAP_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
  SECHEAP_DIST_DIR="${SECHEAP_DIST_DIR}"
  SECHEAP_TEST_BIN_DIR="${SECHEAP_TEST_BIN_DIR}"
  SECHEAP_PROGRAM_SUFFIX="${CMAKE_EXECUTABLE_SUFFIX}")
secheap_skip_optimisation(secheap_test_support)

# Every suite reuses this target's precompiled header, so it is compiled as a program's code would be.
add_library(secheap_test_main STATIC main.cpp)
target_link_libraries(secheap_test_main PUBLIC secheap_test_support GTest::gmock Threads::Threads)
secheap_skip_optimisation(secheap_test_main)
if(NOT MSVC)
  target_precompile_headers(secheap_test_main PRIVATE
    <gmock/gmock.h> <gtest/gtest.h> <chrono> <filesystem> <fstream> <random> <thread> $<$<BOOL:${WIN32}>:<intrin.h$<ANGLE-R>>)
endif()
if(NOT WIN32)
  set_target_properties(secheap_test_main PROPERTIES POSITION_INDEPENDENT_CODE OFF)
  target_compile_options(secheap_test_main PRIVATE -fPIE)
elseif(MINGW AND SECHEAP_BITS EQUAL 32)
  # The core's headers need it, and a suite must have the options of its precompiled header.
  target_compile_options(secheap_test_main PUBLIC -msse2)
endif()

secheap_add_test_program(support_probe SOURCES probe.cpp)
secheap_add_gtest(support_test SOURCES process_test.cpp DEPENDS support_probe)
