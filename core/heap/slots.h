#pragma once

#include "heap/request.h"
#include "heap/thread_cache.h"

namespace secheap::heap {

// The class that serves a request, or kClassCount if none does.
size_t class_for(const Request& request);

// Allocates from a bag, under any options. Null when memory has run out.
char* allocate_slot(ThreadCache& cache, size_t size_class, const Request& request);

}  // namespace secheap::heap
