// Interpreters and libraries that keep pools of their own, and the variables that turn those off.
#pragma once

#include <string_view>

namespace secheap {

struct PoolSwitch {
  const char* variable;
  const char* value;
  const char* user;  // Null if the pool is too common to be worth a word.
  // Set along with it, if not null. PHP then still frees a request's blocks at its end, and keeps
  // memory_limit.
  const char* companion = nullptr;
};

inline constexpr const char* kCompanionValue = "1";

// Only a free-threaded Python exports this. Its collector walks its mimalloc's heaps, so it refuses to start
// with PYTHONMALLOC=malloc.
inline constexpr const char* kFreeThreadedMarker = "_Py_DecRefShared";

enum PoolSwitchIndex : unsigned char { kPythonPools, kPhpPools, kGlibSlices, kOleCache };

inline constexpr PoolSwitch kPoolSwitches[] = {
    {"PYTHONMALLOC", "malloc", "Python"},
    {"USE_ZEND_ALLOC", "0", "PHP", "USE_TRACKED_ALLOC"},
    {"G_SLICE", "always-malloc", "GLib"},
    {"OANOCACHE", "1", nullptr},
};

// Whether the pool is off with this value of its variable.
constexpr bool turns_off(PoolSwitchIndex index, std::string_view value) {
  if (index == kPhpPools) return value.empty() || value == "0";
  if (index == kPythonPools) return value.starts_with("malloc");
  return value == "all" || value.find(kPoolSwitches[index].value) != std::string_view::npos;
}

}  // namespace secheap
