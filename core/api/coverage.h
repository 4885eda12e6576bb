// Tells `status` of blocks that a program takes from elsewhere than SecHeap, and of what would help.
#pragma once

#include <string_view>

#include "config/pool_switches.h"

namespace secheap::coverage {

bool replaces_allocators();

// The program keeps an allocator that `private_allocators=replace` would serve.
void note_kept_allocator(std::string_view name);
// The program keeps an allocator that cannot be served. If that was asked for, it is announced as a fallback.
void note_unserved_allocator(std::string_view name, std::string_view cause);

// The program is a free-threaded Python, whose pools have no switch.
void note_free_threaded_python();

enum class Pool : unsigned char {
  kOff,
  kOn,        // The pool's variable is not set, or came too late.
  kOnByUser,  // The user has set the variable to keep it on.
};
void note_pool(PoolSwitchIndex index, Pool state);

}  // namespace secheap::coverage
