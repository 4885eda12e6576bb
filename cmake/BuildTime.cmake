# What makes a cold build quick. Most of a small file's time goes into the system's headers.
if(MSVC)
  return()
endif()

# The sources of each are one unit, but for those with options of their own.
foreach(target secheap secheap_hook secheap_inject secheap_config secheap_test_support hook_scenarios sweep_subject
    bench_cliffs)
  if(TARGET ${target})
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  endif()
endforeach()

# The core is three units. The command needs only the first.
get_target_property(sources secheap_core SOURCES)
foreach(target secheap_core secheap_asserting_core core_stress_tsan)
  if(NOT TARGET ${target})
    continue()
  endif()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  foreach(source IN LISTS sources)
    file(RELATIVE_PATH path "${PROJECT_SOURCE_DIR}/core" "${source}")
    if(path MATCHES "^(arch|base|os|report)/")
      set(group system)
    elseif(path MATCHES "^(quarantine|native|heap)/")
      set(group heap)
    else()
      set(group api)
    endif()
    set_property(SOURCE "${source}" TARGET_DIRECTORY ${target} PROPERTY UNITY_GROUP ${group})
  endforeach()
endforeach()

# The command is mostly other libraries' templates, and no protected program's time is spent in it.
foreach(target secheap_injector secheap_command)
  if(TARGET ${target})
    target_compile_options(${target} PRIVATE $<$<AND:$<COMPILE_LANGUAGE:CXX>,$<CONFIG:Release>>:-O1>)
  endif()
endforeach()

# The symbols keep lines, types and globals. Following each local through optimised code takes a fifth of the time.
target_compile_options(secheap_core_flags INTERFACE $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-fno-var-tracking>)
