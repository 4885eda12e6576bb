# secheap64.dll and secheap32.dll. They import only ntdll and kernel32, so that they start before any C runtime.
secheap_glob(sources . engine routing runtime)
add_library(secheap_hook SHARED ${sources} secheap.def)
set_target_properties(secheap_hook PROPERTIES OUTPUT_NAME secheap${SECHEAP_BITS} DEFINE_SYMBOL "")
target_include_directories(secheap_hook PRIVATE . INTERFACE "${PROJECT_SOURCE_DIR}/core/api/include")

set(crt_exports "${CMAKE_CURRENT_SOURCE_DIR}/runtime/ntdll_crt.def")
set(crt_library "${CMAKE_CURRENT_BINARY_DIR}/ntdll_crt.lib")
if(MSVC)
  set(make_library "${CMAKE_AR}" /nologo /def:${crt_exports} /out:${crt_library}
    /machine:$<IF:$<EQUAL:${SECHEAP_BITS},64>,x64,x86>)
  string(REPLACE /EHsc "" CMAKE_CXX_FLAGS "${CMAKE_CXX_FLAGS}")
  # libcmt gives only the compiler's helpers and the tables of Control Flow Guard.
  target_link_options(secheap_hook PRIVATE /NODEFAULTLIB /ENTRY:secheap_entry)
  set(system_libraries "kernel32.lib libcmt.lib")
else()
  set(make_library "${CMAKE_DLLTOOL}" --input-def "${crt_exports}" --output-lib "${crt_library}")
  # Without this, the compiler turns the loops in memmove and memset into calls of memmove and memset.
  set_property(SOURCE runtime/memory.cpp PROPERTY COMPILE_OPTIONS -ffreestanding)
  set(entry secheap_entry)
  if(SECHEAP_BITS EQUAL 32)
    set(entry _secheap_entry@12)
  endif()
  target_link_options(secheap_hook PRIVATE -nostdlib LINKER:--entry=${entry},--gc-sections)
  set(system_libraries "-lkernel32 -lgcc")
endif()
add_custom_command(OUTPUT "${crt_library}" COMMAND ${make_library} DEPENDS "${crt_exports}" VERBATIM)
target_sources(secheap_hook PRIVATE "${crt_library}")
target_link_libraries(secheap_hook PRIVATE secheap_core_flags secheap_core secheap_inject)
set(CMAKE_CXX_STANDARD_LIBRARIES "\"${crt_library}\" ${system_libraries}")

secheap_stage(secheap_hook DESCRIPTION "SecHeap's heap hook")
# For programs that call the C interface.
set_target_properties(secheap_hook PROPERTIES
  ARCHIVE_OUTPUT_DIRECTORY "$<1:${SECHEAP_DIST_DIR}/windows-sdk>" IMPORT_PREFIX "" IMPORT_SUFFIX .lib)
add_custom_command(TARGET secheap_hook POST_BUILD VERBATIM
  COMMAND "${CMAKE_COMMAND}" -E copy "$<TARGET_FILE:secheap_hook>" "${SECHEAP_DIST_DIR}/windows-sdk")
if(MINGW AND SECHEAP_BITS EQUAL 32)
  # This symbol tells MSVC's /SAFESEH that an object has no unregistered exception handler. Import stubs have none.
  add_custom_command(TARGET secheap_hook POST_BUILD VERBATIM
    COMMAND "${CMAKE_OBJCOPY}" --add-symbol @feat.00=1,local "$<TARGET_LINKER_FILE:secheap_hook>")
endif()
