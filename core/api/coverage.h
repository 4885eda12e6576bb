// Tells `status` of blocks that a program takes from elsewhere than SecHeap, and of what would help.
#pragma once

#include <string_view>

#include "config/pool_switches.h"

namespace secheap::coverage {

bool replaces_allocators();

// The program keeps an allocator that `private_allocators=replace` would serve.
void note_kept_allocator(std::string_view name);
// It keeps one that cannot be served. If that was asked for, it is announced as a fallback.
void note_unserved_allocator(std::string_view name, std::string_view cause);

// It is a free-threaded Python, whose pools have no switch.
void note_free_threaded_python();

enum class Pool : unsigned char {
  kOff,
  kOn,        // Its variable is not set, or came too late.
  kOnByUser,  // Its variable says so.
};
void note_pool(PoolSwitchIndex index, Pool state);

}  // namespace secheap::coverage
