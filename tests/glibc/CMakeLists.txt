if(WIN32)
  return()
endif()

secheap_add_pytest(glibc test_newest.py PROPERTIES SKIP_REGULAR_EXPRESSION "^s+ +.100%.")

# Every other test of the library, once more.
add_test(NAME linux.glibc/everything
  COMMAND "${PROJECT_SOURCE_DIR}/scripts/with-glibc" "${CMAKE_CTEST_COMMAND}" --test-dir "${PROJECT_BINARY_DIR}"
    --output-on-failure --no-tests=error --label-exclude long --exclude-regex "^linux\\.(glibc|bench|layers|deploy\\.packages)$")
set_tests_properties(linux.glibc/everything PROPERTIES LABELS long TIMEOUT 3600 SKIP_RETURN_CODE 77)
