// Reads memory that another thread, or the system, may take away meanwhile. One thread does so at a time.
#pragma once

#include <cstddef>

namespace secheap::os {

// For a range within one page. False if that page faults, which takes a handler: see end_careful_copy().
[[nodiscard]] bool copy_carefully(char* to, const char* from, size_t size);

// For a fault handler, with the address and its arch::Context. True if the fault was such a copy's: the
// handler then only has to return.
bool end_careful_copy(const void* address, void* context);

}  // namespace secheap::os
