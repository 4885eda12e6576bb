// What the kernel and the dynamic loader will make of a program's file.
#pragma once

#include <string>

#include "common/platform.h"

namespace secheap {

inline constexpr char kLibraryName[] = "libsecheap.so";

// The library that belongs to this command. Throws if there is none.
fs::path find_library();

// Searches PATH as execvp does. Throws a Failure with 126 or 127.
fs::path find_program(const std::string& name);

struct Image {
  fs::path path;         // The machine code that runs: for a script, its interpreter.
  std::string refusal;   // Why the library will not load, such as "is statically linked". Empty if it will.
  bool foreign = false;  // Its loader would stumble over the library, not just pass it by.
};

Image inspect_program(const fs::path& program);
// The same for /etc/ld.so.preload, which privilege does not hinder. A link such as /proc/PID/exe is kept.
Image inspect_code_file(const fs::path& program);

// Whether the file is a whole shared library for this machine.
bool is_loadable_library(const fs::path& path);

// The size of a module's data that is not in its file.
uint64_t zeroed_bytes_of(const fs::path& path);

}  // namespace secheap
