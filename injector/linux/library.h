#pragma once

#include <string>

namespace secheap {

inline constexpr char kLibraryName[] = "libsecheap.so";

// The library that belongs to this command, by a path that LD_PRELOAD can hold. Throws if there is none.
std::string preloadable_library();

}  // namespace secheap
