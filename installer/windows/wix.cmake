# Builds the installer on Windows, with the WiX Toolset v3, whose own installer sets %WIX%.
# Usage: cmake -DVERSION=0.1.0 -DDIST=FOLDER -P wix.cmake, in a folder for temporary files.
find_program(candle candle HINTS "$ENV{WIX}/bin")
find_program(light light HINTS "$ENV{WIX}/bin")
if(NOT candle OR NOT light)
  message(STATUS "No installer: it needs the WiX Toolset v3")
  return()
elseif(NOT EXISTS "${DIST}/windows/secheap32.dll" OR NOT EXISTS "${DIST}/windows/secheap64.dll")
  message(STATUS "No installer yet: it needs both the 32-bit and the 64-bit build")
  return()
endif()

file(GLOB products "${DIST}/windows/*.exe" "${DIST}/windows/*.dll")
file(COPY ${products} DESTINATION files)
file(COPY_FILE "${CMAKE_CURRENT_LIST_DIR}/../../LICENSE" files/LICENSE.txt)
file(COPY_FILE "${CMAKE_CURRENT_LIST_DIR}/../../NOTICES.md" files/NOTICES.txt)
execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND
  "${candle}" -nologo -arch x64 -dVersion=${VERSION} -dFiles=files -dTool=wix "${CMAKE_CURRENT_LIST_DIR}/SecHeap.wxs")
execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND "${light}" -nologo -out "${DIST}/SecHeap-x64.msi" SecHeap.wixobj)
