// How the library came into this process.
#pragma once

#include <cstdint>

#include "base/text.h"

namespace secheap::preload {

enum class Arrival : uint8_t {
  kAskedFor,     // Through LD_PRELOAD, or because the program links it. The rules do not count.
  kMachineWide,  // Through `secheap auto enable` alone. The rules decide.
  kSecondCopy,   // The same, but another copy of the library was asked for.
};

Arrival find_arrival();
// Whether the program or one of its libraries links this one, and so may call its C interface.
bool is_linked();

// These two make only the calls that the loader makes, since any program may ask inside any sandbox.
// The path that /proc/self/exe leads to. It writes nothing without /proc.
void write_own_path(TextWriter& out);
uint32_t own_pid();

// What the loader binds from now on, it binds as if the library replaced nothing: lazy calls, plugins with an
// operator new of their own, and another copy's search for the allocator behind it. The functions that start
// a program may stay, to pass the settings on.
void withdraw_replacements(bool keeps_starters = false);
// The same for operator new and delete alone.
void withdraw_operators();

}  // namespace secheap::preload
