// Detours patches, and LoadLibrary's address holds, only within one bitness. For the other there is a helper:
//   secheap-helperNN.exe FORMAT PID SECTION
// where SECTION is a handle in process PID to a HelperOrder. Nothing is inherited, so no handle can leak into
// a child that another thread creates meanwhile.
#pragma once

#include <cstdint>

#include "inject/inject.h"
#include "inject/request.h"

namespace secheap::inject {

struct HelperOrder {
  uint32_t process;  // The handles of a Job, valid in process PID.
  uint32_t first_thread;
  uint32_t reply_section;
  uint32_t reply_event;
  Obstacle result;
  char options[kMaxOptionsText];
};

Obstacle ask_helper(const Job& job, const Path& helper);

}  // namespace secheap::inject
