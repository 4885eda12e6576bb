# What the core is compiled with, whatever the build around it uses: it has no C++ runtime, and it is the
# malloc and memcpy that instrumented or fortified code would call.
add_library(secheap_core_flags INTERFACE)
if(MSVC)
  target_compile_options(secheap_core_flags INTERFACE /O2 /GS- /GR- /Zl)
  string(REPLACE /EHsc "" CMAKE_CXX_FLAGS "${CMAKE_CXX_FLAGS}")
else()
  target_compile_options(secheap_core_flags INTERFACE -O2 -g -fno-exceptions -fno-rtti -fno-threadsafe-statics
    -fvisibility=hidden -ffunction-sections -fdata-sections -U_FORTIFY_SOURCE -U_GLIBCXX_ASSERTIONS)
endif()
if(MINGW)
  # GCC assumes a stack alignment for wide registers that Windows does not give, and takes each read of the TEB
  # for one of a null pointer.
  target_compile_options(secheap_core_flags INTERFACE -fno-stack-protector -fno-data-sections
    "$<$<CXX_COMPILER_ID:GNU>:-Wa,-muse-unaligned-vector-move;-Wno-array-bounds>")
  if(SECHEAP_BITS EQUAL 32)
    target_compile_options(secheap_core_flags INTERFACE -msse2 -mstackrealign -fno-omit-frame-pointer)
  endif()
elseif(NOT WIN32)
  target_compile_options(secheap_core_flags INTERFACE -fno-plt -fno-lto -fno-sanitize=all
    "SHELL:-include \"${CMAKE_CURRENT_SOURCE_DIR}/os/linux/weak_imports.h\"")
endif()

function(secheap_add_core_library name kind)
  add_library(${name} ${kind} ${ARGN})
  target_include_directories(${name} PUBLIC "$<BUILD_INTERFACE:${CMAKE_CURRENT_FUNCTION_LIST_DIR}/api/include>")
  target_link_libraries(${name} PRIVATE $<BUILD_INTERFACE:secheap_core_flags>)
endfunction()

if(WIN32)
  set(system windows)
else()
  set(system linux)
endif()

secheap_glob(config config)
secheap_add_core_library(secheap_config STATIC ${config} base/text.cpp)
target_include_directories(secheap_config PUBLIC .)
target_compile_definitions(secheap_config PUBLIC $<$<CONFIG:Debug>:SECHEAP_ASSERTIONS>)

set(heap region slots spans huge alias cache reclaim sweep front)
list(TRANSFORM heap PREPEND heap/)
secheap_glob(sources arch/x86 base os os/${system} report quarantine native ${heap} api api/allocators)
list(FILTER sources EXCLUDE REGEX "base/text\\.cpp$")
secheap_add_core_library(secheap_core STATIC ${sources})
target_link_libraries(secheap_core PUBLIC secheap_config)

if(WIN32)
  target_compile_options(secheap_core INTERFACE $<$<AND:$<BOOL:${MINGW}>,$<EQUAL:${SECHEAP_BITS},32>>:-msse2>)
  target_link_libraries(secheap_core PUBLIC ntdll)
endif()
