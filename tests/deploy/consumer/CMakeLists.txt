# A project outside SecHeap, which test_packages.py copies and builds.
cmake_minimum_required(VERSION 3.25)
project(Consumer C)

if(SECHEAP_URL)
  include(FetchContent)
  FetchContent_Declare(SecHeap GIT_REPOSITORY "${SECHEAP_URL}" GIT_TAG main)
  FetchContent_MakeAvailable(SecHeap)
else()
  find_package(SecHeap 0.1 REQUIRED)
endif()

foreach(program silent asking)
  add_executable(${program} ${program}.c)
  target_link_libraries(${program} PRIVATE SecHeap::secheap)
endforeach()
