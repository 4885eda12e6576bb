# What makes a cold build quick. Most of a small file's time goes into the system's headers.
if(MSVC)
  return()
endif()

# secheap_precompile(TARGET HEADER...), if there is such a target.
function(secheap_precompile target)
  if(NOT TARGET ${target})
    return()
  endif()
  target_precompile_headers(${target} PRIVATE ${ARGN})
  # A precompiled header serves only the options that it was made with.
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    get_source_file_property(options "${source}" TARGET_DIRECTORY ${target} COMPILE_OPTIONS)
    if(options)
      set_source_files_properties("${source}" TARGET_DIRECTORY ${target} PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
    endif()
  endforeach()
endfunction()

set(headers <array> <atomic> <span> <string_view> <utility> <emmintrin.h>)
if(WIN32)
  list(APPEND headers <intrin.h> <windows.h>)
endif()
foreach(target secheap_core secheap_hook secheap_inject core_stress_tsan)
  secheap_precompile(${target} ${headers})
endforeach()

# The command is mostly other libraries' templates, and no protected program's time is spent in it.
foreach(target secheap_injector secheap_command)
  if(TARGET ${target})
    target_compile_options(${target} PRIVATE $<$<AND:$<COMPILE_LANGUAGE:CXX>,$<CONFIG:Release>>:-O1>)
  endif()
endforeach()
