// Where tests find what was built and installed. paths.py gives the same to tests in Python.
#pragma once

#include <filesystem>
#include <string_view>

namespace secheap::test {

// All paths are absolute and in the running system's own form: Z:\... under Wine.
std::filesystem::path source_dir();
std::filesystem::path dist_dir();

// The staged secheap command.
std::filesystem::path command();

// The folder of this target's test programs and libraries, and a program in it, named without ".exe".
std::filesystem::path bin_dir();
std::filesystem::path program(std::string_view name);

// conda-forge's MSVC-built python.exe, node.exe and Library/bin/sqlite3.exe.
std::filesystem::path windows_programs_dir();

}  // namespace secheap::test
