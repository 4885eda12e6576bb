// Memory that `secheap status` can find by a process's key. It starts as zeros, cannot be shrunk from
// outside, and goes when its maker does. No call changes errno or the last error.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include "os/identity.h"

namespace secheap::os {

// Makes this process's own shared memory. Null if there can be none.
void* share_memory(const ProcessKey& self, size_t size);

// In the child of a fork: puts new memory in place of the parent's.
enum class Sharing : uint8_t { kShared, kPrivate, kWithParent };
Sharing share_memory_again(void* memory, size_t size);

// On Linux the memory can then be found by whoever may read the process, even if it could not be shared.
void set_record_locator(const void* memory);

// A copy of `contents` for a child, kept while both processes live. On Linux it does nothing.
void share_for_child(const ProcessKey& child, const void* contents, size_t size);

// Maps all of another process's memory of that name: a file on Linux, and a section on Windows. Empty if it
// cannot.
std::span<char> open_shared_memory(std::string_view name);

}  // namespace secheap::os
