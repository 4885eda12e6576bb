// Stack capture by cached rules, or else through a private copy of libgcc's unwinder. Neither allocates or
// needs frame pointers.
#include <unwind.h>

#include <csignal>

#include "base/bits.h"
#include "os/frame_rules.h"
#include "os/linux/rule_finder.h"
#include "os/linux/syscall.h"
#include "os/linux/system.h"
#include "os/system.h"

// The linker's names for the ends of this library.
extern "C" [[gnu::visibility("hidden")]] const char __ehdr_start[], __etext[];  // NOLINT

namespace secheap::os {
namespace {

struct Walk {
  volatile uintptr_t* frames;
  size_t capacity;
  volatile size_t count;
  FrameRegisters start;
  void* way_out[5];
};

[[gnu::tls_model("initial-exec")]] constinit thread_local Walk* volatile current_walk = nullptr;

SECHEAP_INLINE bool is_own(uintptr_t frame) {
  return frame - address_of(__ehdr_start) < address_of(__etext) - address_of(__ehdr_start);
}

_Unwind_Reason_Code add_frame(_Unwind_Context* context, void* argument) {
  Walk& walk = *static_cast<Walk*>(argument);
  const uintptr_t frame = _Unwind_GetIP(context);
  if (frame == 0) return _URC_END_OF_STACK;
  if (!is_own(frame)) {
    walk.frames[walk.count] = frame;
    walk.count = walk.count + 1;
  }
  return walk.count == walk.capacity ? _URC_END_OF_STACK : _URC_NO_REASON;
}

struct CachedStack {
  SECHEAP_INLINE bool add(uintptr_t pc) {
    if (is_own(pc)) return true;
    frames[count++] = pc;
    walk.count = count;
    return count != walk.capacity;
  }

  SECHEAP_INLINE FrameRule find_rule(uintptr_t pc) { return finder.find(cache, pc); }

  // A stack may be anywhere. If a table is wrong, abandon_stack_walk() ends the walk.
  static constexpr bool can_read(uintptr_t /*address*/) { return true; }

  Walk& walk;
  RuleCache& cache;
  RuleFinder& finder;
  volatile uintptr_t* frames = walk.frames;
  size_t count = 0;
};

// Apart from its caller, where setjmp would keep every variable in memory.
SECHEAP_NOINLINE void run(Walk& walk) {
  if (RuleCache* cache = RuleCache::get()) {
    RuleFinder finder;
    CachedStack stack{walk, *cache, finder};
    if (follow_rules(*cache, walk.start, stack)) return;
    walk.count = 0;
  }
  _Unwind_Backtrace(add_frame, &walk);
}

}  // namespace

void start_stack_cache() { RuleCache::open(); }

SECHEAP_NOINLINE size_t capture_stack(uintptr_t* frames, size_t capacity) {
  if (current_walk != nullptr || capacity == 0) return 0;
  Walk walk;
  walk.frames = frames;
  walk.capacity = capacity;
  walk.count = 0;
  // Asking for the frame's address makes this function save its caller's rbp there.
  walk.start = {address_of(__builtin_return_address(0)), address_of(__builtin_dwarf_cfa()),
                *static_cast<const uintptr_t*>(__builtin_frame_address(0))};
  if (__builtin_setjmp(walk.way_out) == 0) {
    current_walk = &walk;
    run(walk);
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
