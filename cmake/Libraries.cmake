# The command's libraries: CLI11::CLI11, nlohmann_json::nlohmann_json, fmt::fmt-header-only, on Linux ZLIB::ZLIB,
# and RapidJSON::Reader, which reads events several times as fast as nlohmann's does.
find_package(Threads REQUIRED)
if(NOT WIN32)
  find_package(ZLIB REQUIRED)
endif()

if(NOT CMAKE_CROSSCOMPILING AND NOT SECHEAP_HEADER_LIBRARIES)
  find_package(CLI11 2.1 REQUIRED)
  find_package(nlohmann_json 3.11 REQUIRED)
  find_package(fmt 9 REQUIRED)
  # Its own package file differs from one distribution to the next.
  find_path(SECHEAP_RAPIDJSON rapidjson/reader.h REQUIRED)
  add_library(RapidJSON::Reader INTERFACE IMPORTED)
  target_include_directories(RapidJSON::Reader INTERFACE "${SECHEAP_RAPIDJSON}")
  target_compile_definitions(RapidJSON::Reader INTERFACE RAPIDJSON_SSE2)
  return()
endif()

# The others are header-only, so a cross build can use the host's copies. It sees them through a folder
# of links, because /usr/include itself would hide the target's C library. SECHEAP_HEADER_LIBRARIES
# names such a folder that is already there.
function(secheap_borrow_headers target folder header)
  set(links "${SECHEAP_HEADER_LIBRARIES}")
  if(NOT links)
    find_path(SECHEAP_HOST_${folder} ${folder}/${header}
      PATHS /usr/local/include /usr/include NO_CMAKE_FIND_ROOT_PATH REQUIRED)
    set(links "${PROJECT_BINARY_DIR}/host-include")
    file(MAKE_DIRECTORY "${links}")
    file(CREATE_LINK "${SECHEAP_HOST_${folder}}/${folder}" "${links}/${folder}" SYMBOLIC)
  endif()
  add_library(${target} INTERFACE IMPORTED)
  target_include_directories(${target} INTERFACE "${links}")
endfunction()

secheap_borrow_headers(CLI11::CLI11 CLI CLI.hpp)
secheap_borrow_headers(nlohmann_json::nlohmann_json nlohmann json.hpp)
secheap_borrow_headers(RapidJSON::Reader rapidjson reader.h)
target_compile_definitions(RapidJSON::Reader INTERFACE RAPIDJSON_SSE2)
secheap_borrow_headers(fmt::fmt-header-only fmt format.h)
target_compile_definitions(fmt::fmt-header-only INTERFACE FMT_HEADER_ONLY=1)
