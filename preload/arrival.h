// How the library came into this process.
#pragma once

#include <cstdint>

namespace secheap::preload {

enum class Arrival : uint8_t {
  kAskedFor,     // Through LD_PRELOAD, or because the program links it. The rules do not count.
  kMachineWide,  // Through `secheap auto enable` alone. The rules decide.
  kSecondCopy,   // The same, but another copy of the library was asked for.
};

Arrival find_arrival();

// What the loader binds from now on, it binds as if the library replaced nothing: lazy calls, plugins with an
// operator new of their own, and another copy's search for the allocator behind it.
void withdraw_replacements();

}  // namespace secheap::preload
