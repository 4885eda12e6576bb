// The kernel kills a thread that faults while it blocks SIGSEGV, and audit mode has to carry on. So there the
// signal is never really blocked, though the program is told what it asked for.
#pragma once

#include <ucontext.h>

#include <csignal>

namespace secheap::preload {

void start_masks();

// sigaction, for a signal other than SIGSEGV.
int exchange_other_action(int number, const struct sigaction* wanted, struct sigaction* old);

// For a SIGSEGV that was sent. True if the thread means to block it, and so it is now blocked and pending.
bool defer_sent_fault(ucontext_t& context);

}  // namespace secheap::preload
