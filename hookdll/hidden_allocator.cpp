#include "hidden_allocator.h"

#include <algorithm>
#include <cstring>

namespace secheap::hook {
namespace {

constexpr std::string_view kChromiumFiles[] = {"chrome.dll",     "chrome_elf.dll", "msedge.dll",
                                               "msedge_elf.dll", "libcef.dll",     "nw_elf.dll"};
constexpr std::string_view kFiles[] = {"mozglue.dll", "jemalloc*",    "mimalloc*",
                                       "tcmalloc*",   "libtcmalloc*", "tbbmalloc_proxy*"};

constexpr const char* kExports[] = {"je_malloc", "moz_xmalloc"};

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

// Electron links all of Chromium into the program. Qt's helper process has only the first of these exports.
bool is_chromium(const Module& module) {
  return std::ranges::any_of(kChromiumFiles, [&](std::string_view file) { return module.is_named(file); }) ||
         (module.is_program() && module.find_export("GetHandleVerifier") != nullptr &&
          module.find_export("napi_module_register") != nullptr);
}

bool has_allocator_built_in(const Module& program) {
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

std::string_view hidden_allocator_of(const Module& module) {
  if (is_chromium(module)) return "Chromium's PartitionAlloc";
  const bool has_one =
      std::ranges::any_of(kFiles, [&](std::string_view file) { return module.is_named(file); }) ||
      std::ranges::any_of(kExports, [&](const char* name) { return module.find_export(name) != nullptr; }) ||
      (module.is_program() && has_allocator_built_in(module));
  return has_one ? "its own allocator" : "";
}

}  // namespace secheap::hook
