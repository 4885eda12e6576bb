// What /etc/secheap says of this program. Any program on the machine may ask, inside any sandbox that it has
// inherited, so this makes only the system calls that the loader has just made.
#pragma once

#include "base/text.h"

namespace secheap::preload {

// False if no rule protects the program. Otherwise it writes the rule's settings.
bool find_own_rule(TextWriter& settings);

}  // namespace secheap::preload
