// Bounded copies: checks that memcpy and its family make before a byte moves. They are safe from the first
// instruction of the process, take no lock, and pass memory that is not SecHeap's.
#pragma once

#include <cstddef>

namespace secheap::heap {

// Each does nothing if its option is off or `size` is zero.
void check_read(const void* source, size_t size);
void check_write(const void* destination, size_t size);

// How many bytes may be read at `source`: a limit for finding the end of a string. SIZE_MAX if there is none.
size_t readable_bytes(const void* source);

}  // namespace secheap::heap
