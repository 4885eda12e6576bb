# A stand-in for Firefox's allocator: whole, with one function too few, and with one too many.
foreach(variant whole lacking unknown)
  secheap_add_test_program(mozglue_${variant} MODULE SOURCES programs/mozglue.cpp)
  string(TOUPPER ${variant} name)
  target_compile_definitions(mozglue_${variant} PRIVATE SECHEAP_${name})
  set_target_properties(mozglue_${variant} PROPERTIES OUTPUT_NAME mozglue PREFIX ""
    LIBRARY_OUTPUT_DIRECTORY "$<1:${SECHEAP_TEST_BIN_DIR}/mozglue-${variant}>")
  if(WIN32)
    set_target_properties(mozglue_${variant} PROPERTIES
      ARCHIVE_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/${variant}")
    target_sources(mozglue_${variant} PRIVATE programs/mozglue.def)
  endif()
endforeach()

secheap_add_test_program(family_user SOURCES programs/user.cpp programs/firefox_use.cpp programs/other_use.cpp
  LIBRARIES ${CMAKE_DL_LIBS})
secheap_add_pytest(private.firefox test_firefox.py PROPERTIES ENVIRONMENT SECHEAP_TARGET=${SECHEAP_TARGET})
secheap_add_pytest(private.pools test_pools.py PROPERTIES ENVIRONMENT SECHEAP_TARGET=${SECHEAP_TARGET})

secheap_add_test_program(hoarder SOURCES programs/hoarder.cpp LIBRARIES ${CMAKE_DL_LIBS})
secheap_add_test_program(hoarded MODULE SOURCES programs/hoarded.cpp)
secheap_add_pytest(private.bypass test_bypass.py PROPERTIES ENVIRONMENT SECHEAP_TARGET=${SECHEAP_TARGET})

set(decoder "${PROJECT_SOURCE_DIR}/core/arch/x86/instruction.cpp")
if(WIN32)
  secheap_add_test_program(decoder_check SOURCES programs/decoder_check.cpp "${decoder}" LIBRARIES Detours::detours)
  target_include_directories(decoder_check PRIVATE "${PROJECT_SOURCE_DIR}/core")
  add_test(NAME ${SECHEAP_TARGET}.private.decoder COMMAND decoder_check)
else()
  secheap_add_pytest(private.mixing test_mixing.py)
  secheap_add_pytest(private.versions test_versions.py)
  secheap_add_pytest(private.families test_families.py)
  secheap_add_gtest(instruction_test SOURCES instruction_test.cpp "${decoder}")
  target_include_directories(instruction_test PRIVATE "${PROJECT_SOURCE_DIR}/core")
endif()
