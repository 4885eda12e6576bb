add_library(secheap_misuses STATIC EXCLUDE_FROM_ALL selftest/misuses.cpp)
target_include_directories(secheap_misuses PUBLIC .)
target_link_libraries(secheap_misuses PUBLIC secheap_config)
# Each misuse is to show in the frames of its report.
target_compile_options(secheap_misuses PRIVATE $<$<NOT:$<BOOL:${MSVC}>>:-fno-optimize-sibling-calls>)

# All but main and the parser, so that the stubs and the tests can link it too.
if(WIN32)
  secheap_glob(sources common commands windows rules rules/windows)
else()
  secheap_glob(sources common commands linux rules rules/linux)
endif()
add_library(secheap_injector STATIC EXCLUDE_FROM_ALL ${sources})
target_include_directories(secheap_injector PUBLIC .)
if(NOT MSVC)
  # Built as two units, which takes a third of the time. The stubs need only the first.
  set_target_properties(secheap_injector PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP shared)
  list(FILTER sources INCLUDE REGEX "/(commands/[a-z_]+|commands|ifeo|program|rule_file|store|bystanders|rule)\\.cpp$")
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP commands)
endif()
target_link_libraries(secheap_injector PUBLIC secheap_core fmt::fmt-header-only nlohmann_json::nlohmann_json)
target_link_libraries(secheap_injector PRIVATE secheap_misuses Threads::Threads)
if(WIN32)
  target_link_libraries(secheap_injector PUBLIC secheap_plant)

  add_executable(secheap_helper helper/main.cpp)
  target_link_libraries(secheap_helper PRIVATE secheap_plant)
  set_target_properties(secheap_helper PROPERTIES OUTPUT_NAME secheap-helper${SECHEAP_BITS})
  secheap_stage(secheap_helper DESCRIPTION "Puts SecHeap into ${SECHEAP_BITS}-bit processes")
endif()

# One 64-bit command serves programs of both bitnesses.
if(CMAKE_SIZEOF_VOID_P EQUAL 8)
  add_executable(secheap_command main.cpp parser.cpp)
  target_link_libraries(secheap_command PRIVATE secheap_injector CLI11::CLI11)
  set_target_properties(secheap_command PROPERTIES OUTPUT_NAME secheap)
  secheap_stage(secheap_command DESCRIPTION "The SecHeap command")
  if(WIN32)
    find_program(SECHEAP_MESSAGE_COMPILER NAMES x86_64-w64-mingw32-windmc mc.exe REQUIRED)
    add_custom_command(OUTPUT messages.rc DEPENDS windows/messages.mc VERBATIM
      COMMAND "${CMAKE_COMMAND}" -E copy "${CMAKE_CURRENT_SOURCE_DIR}/windows/messages.mc" .
      COMMAND "${SECHEAP_MESSAGE_COMPILER}" -U messages.mc)
    target_sources(secheap_command PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/messages.rc")
    set_property(SOURCE "${CMAKE_CURRENT_BINARY_DIR}/messages.rc" PROPERTY INCLUDE_DIRECTORIES "${CMAKE_CURRENT_BINARY_DIR}")
    add_subdirectory(stub)
  endif()
endif()
