#pragma once

#include <filesystem>
#include <string>

namespace secheap {

inline constexpr char kLibraryName[] = "libsecheap.so";

// The library that belongs to this command. Throws if there is none.
std::filesystem::path find_library();
// The same, by a path that LD_PRELOAD can hold.
std::string preloadable_library();

}  // namespace secheap
