#pragma once

#include "command.h"

namespace secheap {

Command attach_command();

}  // namespace secheap
