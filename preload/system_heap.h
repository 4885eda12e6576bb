// glibc's heap, behind the quarantine. It serves all blocks where `heap=system`, and otherwise the few that
// reach us from code which is bound to glibc directly.
#pragma once

#include <cstddef>

namespace secheap::preload {

void resolve_system_heap();
// Before glibc's heap serves all new blocks.
void prepare_glibc();

// These set errno when they fail.
void* system_allocate(size_t size);
void* system_allocate_zeroed(size_t size);
void* system_allocate_aligned(size_t size, size_t alignment);
void* system_reallocate(void* block, size_t size);

void system_free(void* block);
size_t system_usable_size(void* block);

// Hands this thread's quarantined blocks back to glibc, when memory or addresses are short. False if none.
bool drain_system_quarantine();

}  // namespace secheap::preload
