include(CMakePackageConfigHelpers)
set(header "${PROJECT_SOURCE_DIR}/core/api/include/secheap/secheap.h")

if(WIN32)
  # The SDK has copies of the DLLs, so that it works wherever it is moved. Both builds write to it.
  set(sdk "${SECHEAP_DIST_DIR}/windows-sdk")
  configure_file("${header}" "${sdk}/secheap/secheap.h" COPYONLY)
  configure_file(windows/SecHeapConfig.cmake "${sdk}/SecHeapConfig.cmake" COPYONLY)
  write_basic_package_version_file("${sdk}/SecHeapConfigVersion.cmake" COMPATIBILITY SameMajorVersion ARCH_INDEPENDENT)

  foreach(file SecHeap.admx en-US/SecHeap.adml)
    configure_file(windows/policy/${file} "${SECHEAP_DIST_DIR}/windows-policy/${file}" COPYONLY)
  endforeach()
  # The 64-bit build comes last, and packages the products of both.
  if(SECHEAP_BITS EQUAL 64 AND CMAKE_HOST_UNIX AND TARGET products)
    add_custom_target(msi ALL
      COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/windows/build" ${PROJECT_VERSION} "${SECHEAP_DIST_DIR}/windows"
        "${SECHEAP_DIST_DIR}/SecHeap-x64.msi"
      VERBATIM)
    add_dependencies(msi products)
  elseif(CMAKE_HOST_WIN32)
    add_custom_target(msi
      COMMAND "${CMAKE_COMMAND}" -DVERSION=${PROJECT_VERSION} "-DDIST=${SECHEAP_DIST_DIR}"
        -P "${CMAKE_CURRENT_SOURCE_DIR}/windows/wix.cmake"
      VERBATIM)
    add_dependencies(msi products)
  endif()
  return()
endif()

set(dist "${SECHEAP_DIST_DIR}/linux")
configure_file("${header}" "${dist}/include/secheap/secheap.h" COPYONLY)
configure_file(linux/SecHeapConfig.cmake "${dist}/lib/cmake/SecHeap/SecHeapConfig.cmake" COPYONLY)
write_basic_package_version_file("${dist}/lib/cmake/SecHeap/SecHeapConfigVersion.cmake" COMPATIBILITY SameMajorVersion)
configure_file(linux/secheap.pc.in "${dist}/lib/pkgconfig/secheap.pc" @ONLY)
configure_file(linux/secheap.1.in secheap.1 @ONLY)

install(TARGETS secheap LIBRARY DESTINATION lib)
install(TARGETS secheap_command RUNTIME DESTINATION bin)
install(DIRECTORY ../core/api/include/ DESTINATION include)
install(DIRECTORY "${dist}/lib/cmake" "${dist}/lib/pkgconfig" DESTINATION lib)
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/secheap.1" DESTINATION share/man/man1)
install(FILES ../LICENSE DESTINATION share/doc/secheap RENAME copyright)
install(FILES ../NOTICES.md DESTINATION share/doc/secheap)
install(DIRECTORY ../docs/ DESTINATION share/doc/secheap)

find_program(SECHEAP_DPKG_DEB dpkg-deb)
if(SECHEAP_DPKG_DEB)
  add_custom_target(deb ALL
    COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/debian/build" ${PROJECT_VERSION} "${PROJECT_BINARY_DIR}"
      "${SECHEAP_DIST_DIR}/secheap_amd64.deb"
    VERBATIM)
  add_dependencies(deb secheap secheap_command)
endif()
