add_custom_target(bench)
add_dependencies(bench misuse)

# -fno-builtin keeps the heap calls that an optimiser would pair up and remove.
function(secheap_add_bench_program name)
  add_executable(bench_${name} programs/${name}.cpp)
  target_compile_options(bench_${name} PRIVATE $<$<NOT:$<BOOL:${MSVC}>>:-fno-builtin>)
  target_link_libraries(bench_${name} PRIVATE ${ARGN})
  set_target_properties(bench_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${SECHEAP_TEST_BIN_DIR}")
  add_dependencies(bench bench_${name})
endfunction()

secheap_add_bench_program(loops Threads::Threads)
if(WIN32)
  return()
endif()
secheap_add_bench_program(addresses)
secheap_add_bench_program(empty)
secheap_add_bench_program(measure -static)
