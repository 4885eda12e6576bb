// Reads memory that another thread, or the system, may take away meanwhile. One thread does so at a time.
#pragma once

#include <cstddef>

namespace secheap::os {

// For a range within one page. False if that page faults, which takes a handler: see end_careful_copy().
[[nodiscard]] bool copy_carefully(char* to, const char* from, size_t size);

// For a fault handler. If it returns true the fault was such a copy's, which is one instruction. The handler
// then sets that instruction's count register to zero, and returns to it.
bool end_careful_copy(const void* address, const void* source_register, const void* destination_register);

}  // namespace secheap::os
