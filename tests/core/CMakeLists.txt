# These link the core itself. It starts once in a process, with the options in SECHEAP_OPTIONS.
secheap_glob(sources .)
get_target_property(core_sources secheap_core SOURCES)
# The core once more, with its assertions.
set(core secheap_asserting_core)
add_library(${core} STATIC ${core_sources})
target_link_libraries(${core} PUBLIC secheap_config)
target_compile_definitions(${core} PUBLIC SECHEAP_ASSERTIONS)
if(WIN32)
  list(FILTER sources EXCLUDE REGEX "(property_test|_linux)\\.cpp$")
  target_link_libraries(${core} PUBLIC ntdll)
  target_compile_options(${core} PRIVATE $<TARGET_PROPERTY:secheap_core_flags,INTERFACE_COMPILE_OPTIONS>
    INTERFACE $<TARGET_PROPERTY:secheap_core,INTERFACE_COMPILE_OPTIONS>)
else()
  find_package(rapidcheck CONFIG REQUIRED)
  set(libraries rapidcheck)
endif()
if(NOT MSVC)
  target_compile_options(${core} PRIVATE -O1 -g0 -fno-exceptions -fno-rtti)
endif()
secheap_add_gtest_program(core_test SOURCES ${sources} LIBRARIES ${core} ${libraries})
secheap_add_test_program(core_stress SOURCES stress/stress.cpp LIBRARIES ${core})
target_compile_options(core_stress PRIVATE $<$<NOT:$<BOOL:${MSVC}>>:-O2>)

add_subdirectory(stacks)

function(secheap_add_core_test name options)
  add_test(NAME ${SECHEAP_TARGET}.${name} COMMAND ${ARGN})
  set_tests_properties(${SECHEAP_TARGET}.${name} PROPERTIES
    ENVIRONMENT "SECHEAP_OPTIONS=${options}" TIMEOUT ${SECHEAP_TEST_TIMEOUT})
endfunction()

secheap_add_core_test(Core/balanced "" core_test --gtest_brief=1)
secheap_add_core_test(Core/fast profile=fast core_test --gtest_brief=1 --gtest_filter=Heap*)
secheap_add_core_test(Stress/balanced "" core_stress 400000 4)
if(WIN32)
  return()
endif()

# Each test of placement expects the opposite where its defence is off.
secheap_add_core_test(Core/defences-off
  entropy_bits=0:over_provision=0:reuse_delay=0:quarantine=off:guard_pages=off:wipe_on_free=off
  core_test --gtest_brief=1 --gtest_filter=Heap*)
secheap_add_core_test(Core/mprotect guard_method=mprotect core_test --gtest_brief=1 --gtest_filter=HeapLayout*)
secheap_add_core_test(Core/sampled sample_rate=3:stack_depth=4 core_test --gtest_brief=1 --gtest_filter=HeapModel*)
secheap_add_core_test(Core/stacks stack_depth=4 core_test --gtest_brief=1 --gtest_filter=HeapPaths*)
secheap_add_core_test(Core/strict profile=strict core_test --gtest_brief=1 --gtest_filter=HeapModel*)
secheap_add_core_test(Core/audit on_violation=log core_test --gtest_brief=1
  --gtest_filter=HeapModel*:HeapPaths*)
secheap_add_core_test(Core/sweep profile=sweep core_test --gtest_brief=1 --gtest_filter=HeapModel*)
secheap_add_core_test(Stress/sweep profile=sweep core_stress 200000 4)
secheap_add_core_test(Stress/strict profile=strict core_stress 40000 4)
secheap_add_core_test(Stress/fast profile=fast core_stress 400000 4)
secheap_add_core_test(Stress/audit on_violation=log core_stress 100000 4)
secheap_add_core_test(Stress/many-threads quarantine_max=16K:sample_rate=500 core_stress 400000 140)
secheap_add_test_program(core_interrupted SOURCES stress/interrupted.cpp LIBRARIES secheap_core)
target_compile_options(core_interrupted PRIVATE -O2)
secheap_add_core_test(Stress/interrupted quarantine_min=8K:quarantine_max=32K:entropy_bits=3:reuse_delay=2
  core_interrupted)
set_tests_properties(linux.Stress/interrupted PROPERTIES LABELS long)

# Each fuzz target gets fixed mutations here, and libFuzzer's in a long test.
set(steady "${CMAKE_CURRENT_SOURCE_DIR}/stress/without-aslr")
get_target_property(config_sources secheap_config SOURCES)
list(TRANSFORM config_sources PREPEND "${PROJECT_SOURCE_DIR}/core/" REGEX "^[^/]")
add_library(fuzz_driver STATIC fuzz/mutate.cpp ${config_sources})
set_target_properties(fuzz_driver PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(fuzz_driver PUBLIC "${PROJECT_SOURCE_DIR}/core")
target_compile_options(fuzz_driver PUBLIC -O0 -fsanitize=address,undefined -fno-sanitize-recover=all)
target_link_options(fuzz_driver PUBLIC -fsanitize=address,undefined)
foreach(name options rules)
  secheap_add_test_program(${name}_fuzz SOURCES fuzz/${name}_fuzz.cpp LIBRARIES fuzz_driver nlohmann_json::nlohmann_json)
  secheap_add_core_test(Fuzz/${name} "" env ASAN_OPTIONS=detect_leaks=0
    "${steady}" $<TARGET_FILE:${name}_fuzz> "${CMAKE_CURRENT_SOURCE_DIR}/fuzz/seeds/${name}" 3000)
  secheap_add_core_test(Fuzz/${name}/libfuzzer "" "${CMAKE_CURRENT_SOURCE_DIR}/fuzz/run" ${name} -runs=5000 -seed=1)
  set_tests_properties(linux.Fuzz/${name}/libfuzzer PROPERTIES LABELS long)
endforeach()

# The core once more, instrumented.
add_executable(core_stress_tsan stress/stress.cpp ${core_sources})
target_link_libraries(core_stress_tsan PRIVATE secheap_config Threads::Threads)
target_compile_definitions(core_stress_tsan PRIVATE SECHEAP_THREAD_SANITIZER)
target_compile_options(core_stress_tsan PRIVATE -O1 -g1 -fsanitize=thread -Wno-tsan)
target_link_options(core_stress_tsan PRIVATE -fsanitize=thread)
set_target_properties(core_stress_tsan PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${SECHEAP_TEST_BIN_DIR}")
function(secheap_add_race_test profile options operations)
  secheap_add_core_test(Stress/thread-sanitizer-${profile} profile=${profile}${options}
    "${steady}" $<TARGET_FILE:core_stress_tsan> ${operations} 4)
endfunction()
secheap_add_race_test(fast "" 200000)
secheap_add_race_test(balanced :quarantine_max=64K:sample_rate=500 100000)
secheap_add_race_test(sweep "" 100000)
secheap_add_race_test(strict "" 10000)
set_tests_properties(linux.Stress/thread-sanitizer-strict PROPERTIES LABELS long)
