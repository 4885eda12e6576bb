#include "private_allocator.h"

#include <cstring>

namespace secheap::hook {
namespace {

constexpr std::string_view kFiles[] = {
    "chrome.dll",  "chrome_elf.dll", "msedge.dll", "msedge_elf.dll", "libcef.dll",   "nw_elf.dll",
    "mozglue.dll", "jemalloc*",      "mimalloc*",  "tcmalloc*",      "libtcmalloc*", "tbbmalloc_proxy*",
};

constexpr const char* kExports[] = {"je_malloc", "mallctl", "mi_malloc", "tc_malloc", "moz_xmalloc"};

// What these allocators put before their messages. It gives away a copy that exports nothing.
constexpr std::string_view kMessages[] = {"<jemalloc>: ", "mimalloc: ", "tcmalloc: "};
// Reading more would slow the start of large programs.
constexpr size_t kMostBytesSearched = 4 * kMiB;

bool mentions_allocator(const char* text, size_t size) {
  for (size_t end = 2; end <= size; ++end) {
    if (text[end - 2] != ':' || text[end - 1] != ' ') continue;
    for (const std::string_view message : kMessages) {
      if (end >= message.size() &&
          std::memcmp(text + end - message.size(), message.data(), message.size()) == 0) {
        return true;
      }
    }
  }
  return false;
}

bool has_allocator_built_in(const Module& program) {
  // Electron links all of Chromium into the program. Qt's helper process has only the first of these.
  if (program.find_export("GetHandleVerifier") != nullptr &&
      program.find_export("napi_module_register") != nullptr) {
    return true;
  }
  for (const IMAGE_SECTION_HEADER& section : program.sections()) {
    if (std::memcmp(section.Name, ".rdata", sizeof ".rdata") == 0 &&
        (section.Characteristics & IMAGE_SCN_MEM_READ) != 0) {
      return mentions_allocator(program.at<const char>(section.VirtualAddress),
                                smaller<size_t>(section.Misc.VirtualSize, kMostBytesSearched));
    }
  }
  return false;
}

}  // namespace

bool has_private_allocator(const Module& module) {
  for (const std::string_view file : kFiles) {
    if (module.is_named(file)) return true;
  }
  for (const char* name : kExports) {
    if (module.find_export(name) != nullptr) return true;
  }
  return module.is_program() && has_allocator_built_in(module);
}

}  // namespace secheap::hook
