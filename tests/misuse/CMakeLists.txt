secheap_add_test_program(misuse SOURCES programs/misuse.cpp LIBRARIES secheap_misuses)
secheap_add_test_program(misuse_echo SOURCES programs/echo.cpp)
secheap_add_test_program(misuse_scenarios SOURCES programs/scenarios.cpp programs/copies.cpp
  LIBRARIES secheap_misuses ${CMAKE_DL_LIBS})
if(NOT MSVC)
  foreach(program misuse_echo misuse_scenarios)
    target_compile_options(${program} PRIVATE -fno-builtin -Wno-use-after-free -Wno-mismatched-new-delete)
  endforeach()
endif()

secheap_glob(sources .)
if(WIN32)
  list(FILTER sources EXCLUDE REGEX "linux_test\\.cpp$")
else()
  secheap_add_test_program(misuse_idle MODULE SOURCES programs/idle.cpp)
  add_dependencies(misuse misuse_idle)
endif()
secheap_add_gtest(misuse_test SOURCES ${sources} LIBRARIES secheap_misuses
  DEPENDS misuse misuse_echo misuse_scenarios products)
