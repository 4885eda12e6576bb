// The core's life in a process, as the hook and the preload library drive it.
#pragma once

#include <cstdint>

#include "config/options.h"
#include "os/lock.h"
#include "report/status.h"

namespace secheap::runtime {

// Called once, after os::start(). Seals the options, publishes the status record and starts the heap, which
// serves the C interface even where `options.heap` is the system's. `requested` is the profile asked for.
// `on_new_thread`, if given, runs in each thread at its first allocation or free, and may allocate.
void start(const Options& options, Profile requested, void (*on_new_thread)() = nullptr);
bool is_started();
// For a library that has started, but finds that the program's malloc is another's.
void mark_bypassed(Reason reason);
bool is_active();

void at_fork(os::ForkStep step);

// Gives back this thread's buffers. Its later calls are served from shared ones.
void end_thread();
// Checks the freed blocks that this thread still holds, and withdraws the status record.
void end_process();

// Reports a fault on SecHeap's own pages. In audit mode it then opens the page and returns true, so that the
// access can be tried again. False if the address is not SecHeap's.
bool handle_fault(const void* address, bool is_write, uintptr_t instruction);

// The next two take the arguments of an os::FaultSite.

// Reports a fault on a freed block's poison, and ends the process. Returns for any other address.
void stop_if_poisoned(const void* address, void* context);

// For a fault that nothing has handled.
void log_unhandled_fault(const char* cause, const void* address, void* context);

}  // namespace secheap::runtime
