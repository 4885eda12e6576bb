#pragma once

#include "os/frame_rules.h"

namespace secheap::os {

// The rule for the frame that `pc` returns into, from the .pdata and .xdata of an x64 module. Generated code
// counts as unusual, since it comes and goes without notice.
FrameRule read_frame_rule(uintptr_t pc);

}  // namespace secheap::os
