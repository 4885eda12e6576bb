# find_package(SecHeap) reads this file in PREFIX/lib/cmake/SecHeap. It defines the target SecHeap::secheap.
if(TARGET SecHeap::secheap)
  return()
endif()

# CMake may have come here through the link /lib.
get_filename_component(_secheap_prefix "${CMAKE_CURRENT_LIST_DIR}" REALPATH)
get_filename_component(_secheap_prefix "${_secheap_prefix}/../../.." ABSOLUTE)
add_library(SecHeap::secheap SHARED IMPORTED)
# --as-needed would drop the library from a program that allocates only through other libraries.
set_target_properties(SecHeap::secheap PROPERTIES
  IMPORTED_LOCATION "${_secheap_prefix}/lib/libsecheap.so"
  IMPORTED_SONAME libsecheap.so
  INTERFACE_INCLUDE_DIRECTORIES "${_secheap_prefix}/include"
  INTERFACE_LINK_OPTIONS "LINKER:--push-state,--no-as-needed;${_secheap_prefix}/lib/libsecheap.so;LINKER:--pop-state")
unset(_secheap_prefix)
