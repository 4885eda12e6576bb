if(NOT TARGET secheap_hook)
  return()
endif()

# The library takes RtlFreeHeap by a delayed import.
if(MSVC)
  set(delayed ntdll delayimp -DELAYLOAD:ntdll.dll)
else()
  set(delayed "${CMAKE_CURRENT_BINARY_DIR}/delayed_ntdll.a")
  file(GENERATE OUTPUT delayed_ntdll.def
    CONTENT "LIBRARY ntdll.dll\nEXPORTS\nRtlFreeHeap$<$<EQUAL:${SECHEAP_BITS},32>:@12>\n")
  add_custom_command(OUTPUT "${delayed}"
    COMMAND "${CMAKE_DLLTOOL}" --kill-at --input-def delayed_ntdll.def --output-delaylib "${delayed}" VERBATIM)
endif()
secheap_add_test_program(hook_library SHARED SOURCES library.cpp LIBRARIES ${delayed})
if(NOT MSVC)
  target_sources(hook_library PRIVATE "${delayed}")
endif()

secheap_glob(scenarios scenarios)
secheap_add_test_program(hook_scenarios SOURCES ${scenarios} "${PROJECT_SOURCE_DIR}/core/os/windows/entropy.cpp"
  "${PROJECT_SOURCE_DIR}/core/arch/x86/cpu.cpp" LIBRARIES secheap_test_support Detours::detours ntdll)
target_include_directories(hook_scenarios PRIVATE "${PROJECT_SOURCE_DIR}/core")

# Run as it is, this suite shows that its expectations are those of the system's own heap.
secheap_glob(api api)
secheap_add_gtest(heap_api_test SOURCES ${api} LIBRARIES ntdll ole32 oleaut32 ONE_PROCESS)

file(GLOB suites CONFIGURE_DEPENDS *_test.cpp)
secheap_add_gtest(hook_test SOURCES ${suites} DEPENDS secheap_hook heap_api_test hook_scenarios hook_library)

if(NOT MSVC)
  secheap_add_test_program(msvcr_tangled SHARED SOURCES tangled_runtime.cpp)
  secheap_add_test_program(tangled_user SHARED SOURCES tangled_user.cpp LIBRARIES msvcr_tangled)
  target_compile_options(tangled_user PRIVATE -fno-builtin)
  add_dependencies(hook_test tangled_user)
endif()

if(SECHEAP_BITS EQUAL 64)
  secheap_add_pytest(hook.programs test_programs.py)
endif()
