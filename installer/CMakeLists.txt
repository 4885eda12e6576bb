if(WIN32)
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

include(CMakePackageConfigHelpers)
write_basic_package_version_file(SecHeapConfigVersion.cmake COMPATIBILITY SameMajorVersion)
configure_file(linux/secheap.pc.in secheap.pc @ONLY)
configure_file(linux/secheap.1.in secheap.1 @ONLY)

install(TARGETS secheap EXPORT SecHeap LIBRARY DESTINATION lib INCLUDES DESTINATION include)
install(TARGETS secheap_command RUNTIME DESTINATION bin)
install(DIRECTORY ../core/api/include/ DESTINATION include)
install(EXPORT SecHeap NAMESPACE SecHeap:: FILE SecHeapConfig.cmake DESTINATION lib/cmake/SecHeap)
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/SecHeapConfigVersion.cmake" DESTINATION lib/cmake/SecHeap)
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/secheap.pc" DESTINATION lib/pkgconfig)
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
