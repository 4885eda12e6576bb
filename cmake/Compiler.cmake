# Settings for every target. They are set on this directory, so none reaches a parent project.
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_COMPILE_WARNING_AS_ERROR ${SECHEAP_WERROR})
if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release)
endif()

add_compile_definitions(SECHEAP_VERSION="${PROJECT_VERSION}")

if(MSVC)
  set(CMAKE_MSVC_RUNTIME_LIBRARY MultiThreaded)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:/Z7;/W4;/permissive-;/Zc:preprocessor;/utf-8;/bigobj;/guard:cf;/wd4127;/wd4324>")
  # The vectorised algorithms are part of the C++ runtime, which the hook DLL does not have.
  add_compile_definitions(_CRT_SECURE_NO_WARNINGS _USE_STD_VECTOR_ALGORITHMS=0)
  add_link_options(/DYNAMICBASE /NXCOMPAT /GUARD:CF /CETCOMPAT)
else()
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wvla;-Wno-missing-field-initializers>")
endif()

if(WIN32)
  enable_language(RC)
  math(EXPR SECHEAP_BITS "8 * ${CMAKE_SIZEOF_VOID_P}")
  set(SECHEAP_TARGET win${SECHEAP_BITS})
  add_compile_definitions(UNICODE _UNICODE NOMINMAX WIN32_LEAN_AND_MEAN _WIN32_WINNT=0x0A00)
else()
  set(SECHEAP_TARGET linux)
  set(CMAKE_POSITION_INDEPENDENT_CODE ON)
  add_link_options(LINKER:-z,relro,-z,now,-z,noexecstack)
endif()

if(MINGW)
  set(CMAKE_SHARED_LIBRARY_PREFIX "")
  set(CMAKE_SHARED_MODULE_PREFIX "")
  add_link_options(-static LINKER:--dynamicbase,--nxcompat)
  if(SECHEAP_BITS EQUAL 64)
    add_link_options(LINKER:--high-entropy-va)
  endif()
endif()

find_program(SECHEAP_CCACHE ccache)
if(SECHEAP_CCACHE AND PROJECT_IS_TOP_LEVEL AND NOT MSVC AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # Paths are hashed relative to the checkout, so that several checkouts share their hits.
  set(CMAKE_CXX_COMPILER_LAUNCHER env "CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}" CCACHE_NOHASHDIR=1 CCACHE_DEPEND=1
    CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime "${SECHEAP_CCACHE}")
endif()
