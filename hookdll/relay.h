// An attached process has no launcher to pass its events to the Application log. So it starts
// `secheap events --relay-for PID`, which thereby has its account and so its outbox, and ends when it does.
#pragma once

#include <cstdint>

namespace secheap::hook {

// The loader's lock may be held, so a new thread does it. Returns that thread's id, or zero.
uint32_t start_relay();

}  // namespace secheap::hook
