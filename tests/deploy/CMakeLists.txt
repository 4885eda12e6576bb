secheap_add_test_program(deploy_subject SOURCES subject.cpp)
if(NOT MSVC)
  target_compile_options(deploy_subject PRIVATE -g)
  target_link_options(deploy_subject PRIVATE LINKER:--build-id)
endif()

set(files reports status)
if(NOT WIN32)
  secheap_add_gtest(report_test SOURCES report_test.cpp LIBRARIES secheap_core secheap_injector)
  list(APPEND files events_linux packages)
elseif(SECHEAP_BITS EQUAL 64)
  list(APPEND files rules installer)
  # Any `secheap run` in the same Wine prefix would take the events that this one waits for.
  secheap_add_pytest(deploy.events_windows test_events_windows.py
    PROPERTIES RUN_SERIAL ON ENVIRONMENT SECHEAP_TARGET=win64)
endif()

foreach(file IN LISTS files)
  set(lock "")
  if(file MATCHES "rules|installer")
    set(lock RESOURCE_LOCK program_files)
  endif()
  secheap_add_pytest(deploy.${file} test_${file}.py PROPERTIES ENVIRONMENT SECHEAP_TARGET=${SECHEAP_TARGET} ${lock})
endforeach()
