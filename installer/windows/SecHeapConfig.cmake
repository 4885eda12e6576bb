# find_package(SecHeap) reads this file in windows-sdk. It defines the target SecHeap::secheap, which is the DLL
# of the project's bitness.
if(TARGET SecHeap::secheap)
  return()
endif()

if(CMAKE_SIZEOF_VOID_P EQUAL 4)
  set(_secheap_stem "${CMAKE_CURRENT_LIST_DIR}/secheap32")
  set(_secheap_symbol _secheap_version)
else()
  set(_secheap_stem "${CMAKE_CURRENT_LIST_DIR}/secheap64")
  set(_secheap_symbol secheap_version)
endif()

if(EXISTS "${_secheap_stem}.lib")
  add_library(SecHeap::secheap SHARED IMPORTED)
  # A linker leaves out a DLL that the program does not call.
  set_target_properties(SecHeap::secheap PROPERTIES
    IMPORTED_LOCATION "${_secheap_stem}.dll"
    IMPORTED_IMPLIB "${_secheap_stem}.lib"
    INTERFACE_INCLUDE_DIRECTORIES "${CMAKE_CURRENT_LIST_DIR}"
    INTERFACE_LINK_OPTIONS "LINKER:$<IF:$<BOOL:${MINGW}>,--undefined=,/INCLUDE:>${_secheap_symbol}")
else()
  set(SecHeap_FOUND FALSE)
  set(SecHeap_NOT_FOUND_MESSAGE "${_secheap_stem}.lib is missing. Build SecHeap for this bitness too.")
endif()
unset(_secheap_stem)
unset(_secheap_symbol)
