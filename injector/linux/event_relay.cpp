#include "common/event_relay.h"

namespace secheap {

void relay_events() {}

}  // namespace secheap
