secheap_glob(sources .)
secheap_add_core_library(secheap SHARED ${sources})
target_include_directories(secheap PRIVATE ..)
add_library(SecHeap::secheap ALIAS secheap)
# --as-needed would drop the library from a program that allocates only through other libraries.
target_link_options(secheap INTERFACE
  LINKER:--push-state,--no-as-needed $<TARGET_LINKER_FILE:SecHeap::secheap> LINKER:--pop-state)
# The compiler must not reason about the functions that these files define.
set_property(SOURCE malloc.cpp copies.cpp children.cpp PROPERTY COMPILE_OPTIONS
  -fno-builtin-malloc -fno-builtin-calloc -fno-builtin-realloc -fno-builtin-wmemset -fno-delete-null-pointer-checks)
# Linking the real libc would demand its symbol versions, and an older loader would then start no program. This
# empty library gives only the name.
file(CONFIGURE OUTPUT empty.cpp CONTENT "")
add_library(secheap_libc_name MODULE "${CMAKE_CURRENT_BINARY_DIR}/empty.cpp")
target_link_options(secheap_libc_name PRIVATE -nostdlib -fno-sanitize=all LINKER:-soname,libc.so.6)
add_dependencies(secheap secheap_libc_name)
target_link_libraries(secheap PRIVATE $<BUILD_INTERFACE:secheap_core> gcc)
target_link_options(secheap PRIVATE -nodefaultlibs -nostartfiles -fno-sanitize=all
  LINKER:--no-as-needed $<TARGET_FILE:secheap_libc_name> LINKER:-z,nopack-relative-relocs
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map
  LINKER:--wrap=memcpy,--wrap=memmove,--wrap=memset,--undefined=secheap_is_active
  LINKER:-z,initfirst,-z,nodelete,--gc-sections,--build-id)
