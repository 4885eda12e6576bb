# Google Test, and the functions that add tests. Every test's name starts with linux., win64. or win32.
include(GoogleTest)

set(SECHEAP_TEST_BIN_DIR "${PROJECT_BINARY_DIR}/bin")
set(SECHEAP_TEST_TIMEOUT 420)
if(WIN32 AND CMAKE_CROSSCOMPILING)
  set(CMAKE_CROSSCOMPILING_EMULATOR "${PROJECT_SOURCE_DIR}/scripts/wine")
endif()

# A test with the label `long` runs only under `scripts/test --long`. What only such tests need is
# EXCLUDE_FROM_ALL, and a dependency of this target.
add_custom_target(long)

# Optimising a test costs more time than it saves, and would remove the heap calls under test.
function(secheap_skip_optimisation target)
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:$<IF:$<BOOL:${MSVC}>,/Od,-O0>>)
  if(MINGW)
    target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-Wa,-mbig-obj>)
  endif()
endfunction()

if(CMAKE_CROSSCOMPILING OR SECHEAP_GTEST_SOURCE)
  set(SECHEAP_GTEST_SOURCE /usr/src/googletest CACHE PATH "Google Test's sources, for cross builds")
  set(gtest "${SECHEAP_GTEST_SOURCE}/googletest")
  set(gmock "${SECHEAP_GTEST_SOURCE}/googlemock")
  add_library(secheap_gmock STATIC EXCLUDE_FROM_ALL "${gtest}/src/gtest-all.cc" "${gmock}/src/gmock-all.cc")
  target_include_directories(secheap_gmock SYSTEM
    PUBLIC "${gtest}/include" "${gmock}/include" PRIVATE "${gtest}" "${gmock}")
  set_target_properties(secheap_gmock PROPERTIES COMPILE_WARNING_AS_ERROR OFF UNITY_BUILD ON)
  if(MINGW)
    # Without inlining it has so many sections that each link takes twice as long.
    target_compile_options(secheap_gmock PRIVATE -Og -Wa,-mbig-obj)
  elseif(MSVC)
    target_compile_options(secheap_gmock PRIVATE /bigobj)
  endif()
  add_library(GTest::gmock ALIAS secheap_gmock)
else()
  find_package(GTest 1.12 CONFIG REQUIRED)
endif()

# secheap_add_test_program(TARGET [SHARED|MODULE] SOURCES FILE... [LIBRARIES TARGET...])
# A program or library that tests run. It lands in build/PRESET/bin, where test::program() finds it.
function(secheap_add_test_program target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "SHARED;MODULE" "" "SOURCES;LIBRARIES")
  if(arg_SHARED)
    add_library(${target} SHARED ${arg_SOURCES})
  elseif(arg_MODULE)
    add_library(${target} MODULE ${arg_SOURCES})
  else()
    add_executable(${target} ${arg_SOURCES})
  endif()
  target_link_libraries(${target} PRIVATE ${arg_LIBRARIES} Threads::Threads)
  set_target_properties(${target} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY "$<1:${SECHEAP_TEST_BIN_DIR}>"
    LIBRARY_OUTPUT_DIRECTORY "$<1:${SECHEAP_TEST_BIN_DIR}>")
  secheap_skip_optimisation(${target})
endfunction()

# secheap_add_gtest_program(TARGET SOURCES FILE... [LIBRARIES TARGET...] [DEPENDS TARGET...])
# A suite with main(), gMock and tests/support, which the caller registers with add_test().
function(secheap_add_gtest_program target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES;DEPENDS")
  secheap_add_test_program(${target} SOURCES ${arg_SOURCES} LIBRARIES ${arg_LIBRARIES} secheap_test_main)
  if(NOT MSVC)
    target_precompile_headers(${target} REUSE_FROM secheap_test_main)
    # As one unit, its files share the instances of Google Test's templates.
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
    target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-Wno-error=invalid-pch>)
  endif()
  if(arg_DEPENDS)
    add_dependencies(${target} ${arg_DEPENDS})
  endif()
endfunction()

# secheap_add_gtest(TARGET SOURCES FILE... [LIBRARIES TARGET...] [DEPENDS TARGET...] [ONE_PROCESS]
#                   [PROPERTIES NAME VALUE...])
# The same, registered with CTest. Each case runs in its own process, beside others, unless
# ONE_PROCESS is given; that suits many quick cases under Wine. PROPERTIES are CTest's, e.g. RESOURCE_LOCK.
function(secheap_add_gtest target)
  cmake_parse_arguments(PARSE_ARGV 1 arg ONE_PROCESS "" "SOURCES;LIBRARIES;DEPENDS;PROPERTIES")
  secheap_add_gtest_program(${target} SOURCES ${arg_SOURCES} LIBRARIES ${arg_LIBRARIES} DEPENDS ${arg_DEPENDS})
  if(arg_ONE_PROCESS)
    add_test(NAME ${SECHEAP_TARGET}.${target} COMMAND ${target} --gtest_brief=1)
    set_tests_properties(${SECHEAP_TARGET}.${target} PROPERTIES TIMEOUT ${SECHEAP_TEST_TIMEOUT} ${arg_PROPERTIES})
  else()
    gtest_discover_tests(${target} TEST_PREFIX ${SECHEAP_TARGET}. NO_PRETTY_VALUES
      DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT ${SECHEAP_TEST_TIMEOUT}
      PROPERTIES TIMEOUT ${SECHEAP_TEST_TIMEOUT} ${arg_PROPERTIES})
  endif()
endfunction()

# secheap_add_pytest(NAME FILE [PROPERTIES NAME VALUE...]): a pytest file, run on the Linux host. Its cases
# that are marked `pytest.mark.long`, or by tests/support/choices.py, become the test NAME/long.
function(secheap_add_pytest name file)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" PROPERTIES)
  if(NOT CMAKE_HOST_UNIX)
    return()
  endif()
  set(test ${SECHEAP_TARGET}.${name})
  set(pytest "${PROJECT_SOURCE_DIR}/build/venv/bin/pytest" "${CMAKE_CURRENT_SOURCE_DIR}/${file}")
  set(properties TIMEOUT ${SECHEAP_TEST_TIMEOUT})
  file(STRINGS ${file} marks REGEX "mark\\.long|long_but")
  if(marks)
    add_test(NAME ${test}/long COMMAND ${pytest} -m long)
    # That is pytest's exit code where no case is long on this system.
    set_tests_properties(${test}/long PROPERTIES ${properties} LABELS long SKIP_RETURN_CODE 5 ${arg_PROPERTIES})
    if(marks MATCHES "^pytestmark")
      return()
    endif()
    list(APPEND pytest -m "not long")
  endif()
  add_test(NAME ${test} COMMAND ${pytest})
  set_tests_properties(${test} PROPERTIES ${properties} ${arg_PROPERTIES})
endfunction()
