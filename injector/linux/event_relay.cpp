#include "common/event_relay.h"

namespace secheap {

void relay_events() {}
void relay_events_for(uint32_t /*pid*/) {}

}  // namespace secheap
