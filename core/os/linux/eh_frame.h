#pragma once

#include "os/frame_rules.h"

namespace secheap::os {

// The rule for the frame that `pc` returns into, as libgcc would read it from .eh_frame. Unknown if no table
// covers the call.
FrameRule read_frame_rule(uintptr_t pc);

}  // namespace secheap::os
