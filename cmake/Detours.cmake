# Detours::detours, included as <detours.h>. It comes from the first of: vcpkg; a source tree named by
# DETOURS_ROOT; the crate in cmake/detours, which packages Microsoft's sources.
set(DETOURS_ROOT "$ENV{DETOURS_ROOT}" CACHE PATH "A source tree of Microsoft Detours")

# The hook DLL has no C++ runtime.
if(MSVC)
  set(detours_flags /GR- /Zl /w)
else()
  set(detours_flags -O2 -fno-exceptions -fno-rtti -ffunction-sections -w)
endif()

function(secheap_import_detours library headers)
  add_library(Detours::detours STATIC IMPORTED)
  set_target_properties(Detours::detours PROPERTIES
    IMPORTED_LOCATION "${library}" INTERFACE_INCLUDE_DIRECTORIES "${headers}")
endfunction()

function(secheap_compile_detours root)
  set(sources creatwth detours disasm image modules)
  list(TRANSFORM sources REPLACE ".+" "${root}/src/\\0.cpp")
  add_library(detours STATIC ${sources})
  set_target_properties(detours PROPERTIES COMPILE_WARNING_AS_ERROR OFF CXX_STANDARD 14 CXX_EXTENSIONS ON)
  target_compile_options(detours PRIVATE ${detours_flags})
  target_include_directories(detours SYSTEM PUBLIC "${root}/src")
  add_library(Detours::detours ALIAS detours)
endfunction()

function(secheap_build_detours_crate)
  find_program(SECHEAP_CARGO cargo HINTS "$ENV{HOME}/.cargo/bin" REQUIRED)
  execute_process(COMMAND "${SECHEAP_CARGO}" --version OUTPUT_VARIABLE version COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCH "[0-9]+\\.[0-9]+" version "${version}")
  if(version VERSION_LESS 1.78)
    message(FATAL_ERROR "cargo ${version} is too old to fetch Detours: install Debian's cargo-web, or set DETOURS_ROOT.")
  endif()
  list(JOIN detours_flags " " flags)
  # Cargo builds for the host, but its C++ compiler is ours, so no Rust target for Windows is needed.
  execute_process(
    COMMAND "${CMAKE_COMMAND}" -E env CRATE_CC_NO_DEFAULTS=1 "CXX=${CMAKE_CXX_COMPILER}" "AR=${CMAKE_AR}"
      "CXXFLAGS=${flags}" "${SECHEAP_CARGO}" build --quiet --locked --message-format=json-render-diagnostics
      --target-dir "${PROJECT_BINARY_DIR}/detours"
    WORKING_DIRECTORY "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/detours"
    OUTPUT_VARIABLE messages
    COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCH "\"out_dir\":\"([^\"]*/detours-sys2-[^\"]*)\"" _ "${messages}")
  set(library "${CMAKE_MATCH_1}/libdetours.a")
  string(REGEX MATCH "\"manifest_path\":\"([^\"]*/detours-sys2-[^\"]*)/Cargo.toml\"" _ "${messages}")
  secheap_import_detours("${library}" "${CMAKE_MATCH_1}/deps/detours-src/src")
endfunction()

if(VCPKG_TOOLCHAIN)
  find_path(DETOURS_INCLUDE_DIR detours.h PATH_SUFFIXES detours REQUIRED)
  find_library(DETOURS_LIBRARY detours REQUIRED)
  secheap_import_detours("${DETOURS_LIBRARY}" "${DETOURS_INCLUDE_DIR}")
elseif(DETOURS_ROOT)
  secheap_compile_detours("${DETOURS_ROOT}")
elseif(MINGW)
  secheap_build_detours_crate()
else()
  message(FATAL_ERROR "Detours is missing: use vcpkg's toolchain file, or set DETOURS_ROOT to its source tree.")
endif()
