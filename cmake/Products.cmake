# secheap_glob(VARIABLE FOLDER...): the sources directly inside each folder.
function(secheap_glob variable)
  list(TRANSFORM ARGN APPEND "/*.cpp" OUTPUT_VARIABLE patterns)
  file(GLOB sources CONFIGURE_DEPENDS ${patterns})
  set(${variable} ${sources} PARENT_SCOPE)
endfunction()

# secheap_stage(TARGET [DESCRIPTION TEXT]): makes TARGET a shipped product. It is linked straight into
# dist/, where the tests run it, and on Windows it gets a version resource and loses its symbols. Set
# OUTPUT_NAME first.
function(secheap_stage target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" DESCRIPTION "")
  if(WIN32)
    set(programs "${SECHEAP_DIST_DIR}/windows")
    set(libraries "${programs}")
    secheap_add_version_resource(${target} "${arg_DESCRIPTION}")
    secheap_set_symbols_apart(${target})
  else()
    set(programs "${SECHEAP_DIST_DIR}/linux/bin")
    set(libraries "${SECHEAP_DIST_DIR}/linux/lib")
  endif()
  # The generator expression keeps multi-configuration generators from adding a subfolder.
  set_target_properties(${target} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY "$<1:${programs}>"
    LIBRARY_OUTPUT_DIRECTORY "$<1:${libraries}>")
  if(NOT TARGET products)
    add_custom_target(products)
  endif()
  add_dependencies(products ${target})
endfunction()

# They go to dist/windows-symbols, where `secheap symbolize --modules` finds them by the build id.
function(secheap_set_symbols_apart target)
  set(folder "${SECHEAP_DIST_DIR}/windows-symbols")
  file(MAKE_DIRECTORY "${folder}")
  if(MSVC)
    target_link_options(${target} PRIVATE /DEBUG /OPT:REF /INCREMENTAL:NO)
    set_target_properties(${target} PROPERTIES PDB_OUTPUT_DIRECTORY "$<1:${folder}>")
    return()
  endif()
  set(symbols "${folder}/$<TARGET_FILE_NAME:${target}>.debug")
  target_link_options(${target} PRIVATE LINKER:--build-id)
  add_custom_command(TARGET ${target} POST_BUILD VERBATIM
    COMMAND "${CMAKE_COMMAND}" -E make_directory "${folder}"
    COMMAND "${CMAKE_OBJCOPY}" --only-keep-debug "$<TARGET_FILE:${target}>" "${symbols}"
    COMMAND "${CMAKE_OBJCOPY}" --strip-all "--add-gnu-debuglink=${symbols}" "$<TARGET_FILE:${target}>")
endfunction()

function(secheap_add_version_resource target description)
  if(NOT description)
    set(description "${PROJECT_DESCRIPTION}")
  endif()
  get_target_property(name ${target} OUTPUT_NAME)
  if(NOT name)
    set(name ${target})
  endif()
  get_target_property(type ${target} TYPE)
  if(type STREQUAL "EXECUTABLE")
    set(file_type VFT_APP)
    set(file_name ${name}.exe)
  else()
    set(file_type VFT_DLL)
    set(file_name ${name}.dll)
  endif()
  set(resource "${CMAKE_CURRENT_BINARY_DIR}/${target}_version.rc")
  configure_file("${CMAKE_CURRENT_FUNCTION_LIST_DIR}/version.rc.in" "${resource}" @ONLY)
  target_sources(${target} PRIVATE "${resource}")
endfunction()
