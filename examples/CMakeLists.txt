if(WIN32)
  return()
endif()

# Its bugs must reach the heap as written, so the compiler neither optimises nor judges it.
add_executable(buggy buggy.cpp)
target_compile_options(buggy PRIVATE -O0 -g -fno-builtin -w)

add_executable(pool pool.cpp)
target_link_libraries(pool PRIVATE SecHeap::secheap)
