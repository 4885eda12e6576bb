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
  target_compile_options(secheap_core_flags INTERFACE -fno-plt -fno-lto -fno-sanitize=all)
endif()

function(secheap_add_core_library name kind)
  add_library(${name} ${kind} ${ARGN})
  target_include_directories(${name} PUBLIC "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/api/include>")
  target_link_libraries(${name} PRIVATE $<BUILD_INTERFACE:secheap_core_flags>)
endfunction()

if(WIN32)
  set(platform os/windows)
else()
  set(platform os/linux)
endif()

secheap_glob(config config)
secheap_add_core_library(secheap_config STATIC ${config} base/text.cpp)
target_include_directories(secheap_config PUBLIC .)

secheap_glob(sources base os ${platform} report quarantine heap heap/alias api)
list(FILTER sources EXCLUDE REGEX "base/text\\.cpp$")
secheap_add_core_library(secheap_core STATIC ${sources})
target_link_libraries(secheap_core PUBLIC secheap_config)

if(WIN32)
  target_compile_options(secheap_core INTERFACE $<$<AND:$<BOOL:${MINGW}>,$<EQUAL:${SECHEAP_BITS},32>>:-msse2>)
  target_link_libraries(secheap_core PUBLIC ntdll)
  return()
endif()

secheap_glob(sources preload)
secheap_add_core_library(secheap SHARED ${sources})
add_library(SecHeap::secheap ALIAS secheap)
# --as-needed would drop the library from a program that allocates only through other libraries.
target_link_options(secheap INTERFACE
  LINKER:--push-state,--no-as-needed $<TARGET_LINKER_FILE:SecHeap::secheap> LINKER:--pop-state)
# The compiler must not reason about the functions that these files define.
set_property(SOURCE preload/malloc.cpp preload/copies.cpp PROPERTY COMPILE_OPTIONS
  -fno-builtin-malloc -fno-builtin-calloc -fno-builtin-realloc -fno-builtin-wmemset -fno-delete-null-pointer-checks)
target_link_libraries(secheap PRIVATE $<BUILD_INTERFACE:secheap_core> c gcc gcc_eh)
target_link_options(secheap PRIVATE -nodefaultlibs -fno-sanitize=all
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/preload/exports.map
  LINKER:--wrap=memcpy,--wrap=memmove,--wrap=memset,--undefined=secheap_is_active,--undefined=secheap_pool_create,--exclude-libs=libgcc_eh.a
  LINKER:-z,initfirst,-z,nodelete,-z,defs,--gc-sections,--build-id)
