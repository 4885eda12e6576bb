#include "report/modules.h"

#include <algorithm>
#include <atomic>

#include "config/options.h"
#include "report/lazy_table.h"

namespace secheap {
namespace {

constexpr std::string_view kRuntimes[] = {
    "libc.so*",       "libc-2.*.so", "ld-linux*",      "libpthread.so*", "libdl.so*",
    "libm.so*",       "libstdc++*",  "libc++.*",       "libc++abi.*",    "libgcc_s*",
    "libsecheap.so*", "ntdll.dll",   "kernel32.dll",   "kernelbase.dll", "ucrtbase*.dll",
    "msvcr*.dll",     "msvcp*.dll",  "vcruntime*.dll", "api-ms-win-*",   "libwinpthread-*.dll"};

constexpr size_t kMostRemembered = 256;

struct Remembered {
  std::atomic<bool> is_ready;
  uintptr_t start;
  size_t size;
  uintptr_t bias;
  char path[os::kPathCapacity];
  char name[256];
  char build_id[65];
};

constinit LazyTable<Remembered, kMostRemembered> remembered;
constinit std::atomic<size_t> remembered_count{0};

const Remembered* recall(uintptr_t address) {
  for (size_t index = smaller(remembered_count.load(), kMostRemembered); index-- > 0;) {
    const Remembered& module = remembered.get()[index];
    if (module.is_ready && address - module.start < module.size) return &module;
  }
  return nullptr;
}

void remember(uintptr_t address) {
  const Scratch scratch;
  if (!scratch || remembered.get() == nullptr) return;
  os::Location& location = (*scratch).location;
  if (!os::locate(address, location)) return;
  const size_t index = remembered_count++;
  if (index >= kMostRemembered) return;
  os::complete_path(location, (*scratch).path_search);
  Remembered& module = remembered.get()[index];
  module.start = location.start;
  module.size = location.size;
  module.bias = address - location.offset;
  TextWriter(module.path, sizeof module.path) << location.module.view();
  TextWriter(module.name, sizeof module.name) << location.name.view();
  TextWriter(module.build_id, sizeof module.build_id) << location.build_id.view();
  module.is_ready = true;
}

}  // namespace

bool locate_frame(uintptr_t frame, os::Location& location) {
  location.clear();
  if (os::locate(frame - 1, location)) return true;
  const Remembered* module = recall(frame - 1);
  if (module == nullptr) return false;
  location.module << module->path;
  location.name << module->name;
  location.build_id << module->build_id;
  location.offset = frame - 1 - module->bias;
  location.start = module->start;
  location.size = module->size;
  return true;
}

bool locate_frame_fully(uintptr_t frame, Buffers& buffers) {
  if (!locate_frame(frame, buffers.location)) return false;
  os::complete_path(buffers.location, buffers.path_search);
  return true;
}

void remember_modules(std::span<const uintptr_t> frames) {
  for (const uintptr_t frame : frames) {
    if (remembered_count < kMostRemembered && recall(frame - 1) == nullptr) remember(frame - 1);
  }
}

bool is_runtime_module(std::string_view name) {
  return std::ranges::any_of(
      kRuntimes, [name](std::string_view pattern) { return matches_pattern(pattern, name, true); });
}

}  // namespace secheap
