// Stack capture through a private copy of libgcc's unwinder, which neither allocates nor needs frame
// pointers.
#include <unwind.h>

#include <csignal>

#include "base/bits.h"
#include "os/linux/syscall.h"
#include "os/linux/system.h"
#include "os/system.h"

// The linker's names for the ends of this library.
extern "C" [[gnu::visibility("hidden")]] const char __ehdr_start[], __etext[];  // NOLINT

namespace secheap::os {
namespace {

struct Walk {
  uintptr_t* frames;
  size_t capacity;
  volatile size_t count;
  void* way_out[5];
};

[[gnu::tls_model("initial-exec")]] constinit thread_local Walk* volatile current_walk = nullptr;

_Unwind_Reason_Code add_frame(_Unwind_Context* context, void* argument) {
  Walk& walk = *static_cast<Walk*>(argument);
  const uintptr_t frame = _Unwind_GetIP(context);
  if (frame == 0 || walk.count == walk.capacity) return _URC_END_OF_STACK;
  if (frame < address_of(__ehdr_start) || frame >= address_of(__etext)) {
    walk.frames[walk.count] = frame;
    walk.count = walk.count + 1;
  }
  return _URC_NO_REASON;
}

}  // namespace

size_t capture_stack(uintptr_t* frames, size_t capacity) {  // NOLINT(readability-non-const-parameter)
  if (current_walk != nullptr) return 0;
  Walk walk{frames, capacity, 0, {}};
  if (__builtin_setjmp(walk.way_out) == 0) {
    current_walk = &walk;
    _Unwind_Backtrace(add_frame, &walk);
  }
  current_walk = nullptr;
  return walk.count;
}

void abandon_stack_walk(const void* interrupted_mask) {
  Walk* walk = current_walk;
  if (walk == nullptr) return;
  system_call(SYS_rt_sigprocmask, SIG_SETMASK, interrupted_mask, nullptr, sizeof(uint64_t));
  __builtin_longjmp(walk->way_out, 1);
}

}  // namespace secheap::os
