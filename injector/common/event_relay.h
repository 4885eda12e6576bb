// Passes on the events that protected processes could not send to the system's log themselves. Only Windows
// has any: see core/os/windows/event_log.h.
#pragma once

#include <cstdint>

namespace secheap {

// Those of this user that are waiting. Two processes may do so at once, and no event is sent twice.
void relay_events();
// Goes on until that process has ended.
void relay_events_for(uint32_t pid);

}  // namespace secheap
