@echo off
rem Usage: scripts\msvc.cmd ARCH [CMAKE-TARGET]      build for x64 or x86 with MSVC, into dist\windows
rem        scripts\msvc.cmd check                     build both, and run every test
rem Libraries come from vcpkg. SecHeap.sln calls this script.
setlocal
cd /d "%~dp0.."
if "%~1"=="check" goto check
if "%~1"=="x64" goto build
if "%~1"=="x86" goto build
echo Usage: scripts\msvc.cmd x64^|x86 [CMAKE-TARGET], or scripts\msvc.cmd check 1>&2
exit /b 2

:check
call :build x86 || exit /b 1
call :build x64 || exit /b 1
call :find_tools x64 || exit /b 1
set result=0
ctest --test-dir build\msvc-x86 --output-on-failure || set result=1
ctest --test-dir build\msvc-x64 --output-on-failure || set result=1
exit /b %result%

:build
setlocal
call :find_tools %1 || exit /b 1
set target=%~2
if "%target%"=="" set target=all
if not exist build\msvc-%1\build.ninja cmake --preset msvc-%1 || exit /b 1
cmake --build build\msvc-%1 --target %target%
exit /b %errorlevel%

:find_tools
if "%VSCMD_ARG_TGT_ARCH%"=="%1" exit /b 0
set "vswhere=%ProgramFiles(x86)%\Microsoft Visual Studio\Installer\vswhere.exe"
set studio=
for /f "usebackq delims=" %%i in (`"%vswhere%" -latest -products * -requires Microsoft.VisualStudio.Component.VC.Tools.x86.x64 -property installationPath`) do set "studio=%%i"
if not defined studio (
  echo msvc.cmd: Visual Studio 2022 with its C++ tools was not found 1>&2
  exit /b 1
)
call "%studio%\VC\Auxiliary\Build\vcvarsall.bat" %1 >nul || exit /b 1
if defined VCPKG_ROOT exit /b 0
echo msvc.cmd: add Visual Studio's vcpkg component, or set VCPKG_ROOT 1>&2
exit /b 1
