#include "hidden_allocator.h"

#include <algorithm>

namespace secheap::hook {
namespace {

constexpr std::string_view kChromiumFiles[] = {"chrome.dll",     "chrome_elf.dll", "msedge.dll",
                                               "msedge_elf.dll", "libcef.dll",     "nw_elf.dll"};
constexpr std::string_view kFiles[] = {"mozglue.dll", "jemalloc*",    "mimalloc*",
                                       "tcmalloc*",   "libtcmalloc*", "tbbmalloc_proxy*"};

constexpr const char* kExports[] = {"je_malloc", "moz_xmalloc"};

// Electron links all of Chromium into the program. Qt's helper process has only the first of these exports.
bool is_chromium(const Module& module) {
  return std::ranges::any_of(kChromiumFiles, [&](std::string_view file) { return module.is_named(file); }) ||
         (module.is_program() && module.find_export("GetHandleVerifier") != nullptr &&
          module.find_export("napi_module_register") != nullptr);
}

}  // namespace

std::string_view hidden_allocator_of(const Module& module) {
  if (is_chromium(module)) return "Chromium's PartitionAlloc";
  const bool has_one =
      std::ranges::any_of(kFiles, [&](std::string_view file) { return module.is_named(file); }) ||
      std::ranges::any_of(kExports, [&](const char* name) { return module.find_export(name) != nullptr; });
  return has_one ? "its own allocator" : "";
}

}  // namespace secheap::hook
