// Which process and which modules these are. No call uses the heap, waits for the loader, or changes errno or
// the last error. Texts are UTF-8.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "base/text.h"

namespace secheap::os {

inline constexpr size_t kPathCapacity = 1024;

// Names one process for good, although its pid is used again.
struct ProcessKey {
  uint32_t pid = 0;
  uint64_t start = 0;  // In the system's own unit. Zero if the process is gone or cannot be asked.

  bool operator==(const ProcessKey&) const = default;
};

uint32_t process_id();
uint32_t thread_id();
ProcessKey key_of(uint32_t pid);
void write_image_path(TextWriter& out);
// These three write nothing if the system will not tell.
void write_host_name(TextWriter& out);
// The account's name or, where only a directory service knows that, its number or SID.
void write_user(TextWriter& out);
// From the program's version resource, which only Windows has.
void write_file_version(TextWriter& out);

// Milliseconds since 1970 began, in UTC.
uint64_t wall_clock();

struct Location {
  Text<kPathCapacity> module;
  Text<256> name;        // The file name by which it was loaded.
  Text<65> build_id;     // Hexadecimal. Empty if the module has none.
  uintptr_t offset = 0;  // As a symboliser takes it: the ELF address, or the PE relative address.
  uintptr_t start = 0;   // The module's addresses.
  size_t size = 0;

  void clear() {
    module.clear();
    name.clear();
    build_id.clear();
  }
};

// False if no module holds the address.
bool locate(uintptr_t address, Location& location);

inline constexpr size_t kPathSearchRoom = 8192;
// Linux's loader keeps a module's path as it was given. This makes it a full one, which is slow.
void complete_path(Location& location, char (&room)[kPathSearchRoom]);

// An address in the program's own module.
uintptr_t program_address();

// Rises when a module comes or goes, if `tolerate` or recorded stacks need to know.
inline constinit std::atomic<uint32_t> module_changes{1};

// Cheap, and differs for two modules that have held the address in turn.
uint64_t module_stamp(uintptr_t address);

}  // namespace secheap::os
