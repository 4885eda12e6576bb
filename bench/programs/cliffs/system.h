// The heap under test and the process's own meters. On Windows the heap is the process heap, called directly.
#pragma once

#include <cstddef>
#include <cstdint>

namespace cliffs {

// These return null when the heap refuses.
void* try_allocate(size_t size);
void* try_allocate_zeroed(size_t size);
void* try_resize(void* block, size_t size);
void release(void* block);

double cpu_seconds();
uint64_t peak_bytes();
uint64_t resident_bytes();

// Ends the process with the exit code that a shell gives for SIGALRM.
void end_after(unsigned seconds);

}  // namespace cliffs
