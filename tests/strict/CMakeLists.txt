secheap_add_test_program(strict_blocks SOURCES programs/blocks.cpp)
target_compile_options(strict_blocks PRIVATE $<$<NOT:$<BOOL:${MSVC}>>:-fno-builtin -Wno-use-after-free>)
if(WIN32)
  secheap_add_pytest(strict test_windows.py PROPERTIES ENVIRONMENT SECHEAP_TEST_TARGET=${SECHEAP_TARGET})
  return()
endif()

secheap_add_test_program(strict_forks SOURCES programs/forks.cpp)
secheap_add_test_program(strict_pools SOURCES programs/pools.cpp LIBRARIES secheap)
target_compile_options(strict_forks PRIVATE -fno-builtin -Wno-use-after-free)

foreach(topic blocks fork limits pools programs)
  secheap_add_pytest(strict_${topic} test_${topic}.py)
endforeach()
