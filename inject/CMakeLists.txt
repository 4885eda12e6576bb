# Puts the hook into another process. The hook and the command share it, so it needs no C or C++ runtime.
secheap_glob(sources .)
add_library(secheap_inject STATIC ${sources})
target_include_directories(secheap_inject PUBLIC ..)
target_link_libraries(secheap_inject PUBLIC secheap_config Detours::detours ntdll PRIVATE secheap_core_flags)
if(MSVC)
  string(REPLACE /EHsc "" CMAKE_CXX_FLAGS "${CMAKE_CXX_FLAGS}")
endif()
