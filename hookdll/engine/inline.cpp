// Inline hooks, through Microsoft Detours.
#include <algorithm>

#include "base/bits.h"
#include "engine/branches.h"
#include "engine/hook.h"
#include "os/windows/threads.h"

// Detours needs windows.h first.
#include <detours.h>

namespace secheap::hook {
namespace {

// Detours patches as soon as it has asked for a suspension, which takes effect later, and it gives up at a
// thread that is just ending. So the threads are stopped here first.
class Suspension {
 public:
  Suspension() = default;
  Suspension(const Suspension&) = delete;
  Suspension& operator=(const Suspension&) = delete;

  ~Suspension() {
    for (size_t i = 0; i < count_; ++i) ResumeThread(Handle(list_->threads[i]).get());
  }

  bool add_other_threads() {
    list_ = make_pages<List>();
    if (!list_) return false;
    for (os::OtherThreads others(THREAD_SUSPEND_RESUME | THREAD_GET_CONTEXT | THREAD_SET_CONTEXT);
         others.advance();) {
      Handle thread;
      if (count_ == ARRAYSIZE(list_->threads) ||
          DuplicateHandle(GetCurrentProcess(), others.handle(), GetCurrentProcess(), thread.put(), 0, FALSE,
                          DUPLICATE_SAME_ACCESS) == FALSE) {
        return false;
      }
      if (SuspendThread(thread.get()) == MAXDWORD) continue;
      list_->threads[count_++] = thread.release();
      if (os::await_suspension(others.handle()) &&
          DetourUpdateThread(list_->threads[count_ - 1]) != NO_ERROR) {
        return false;
      }
    }
    return true;
  }

 private:
  struct List {
    HANDLE threads[32768];
  };

  Pages<List> list_;
  size_t count_ = 0;
};

bool attach_all(Hooks hooks, TextWriter& cause) {
  for (const Hook& hook : hooks) {
    const LONG error = *hook.original != nullptr ? DetourAttach(hook.original, hook.replacement) : NO_ERROR;
    if (error == NO_ERROR) continue;
    (cause << hook.name << " cannot be patched (error ").signed_decimal(error) << ')';
    return false;
  }
  return true;
}

}  // namespace

bool find_originals(Hooks hooks, TextWriter& cause) {
  for (const Hook& hook : hooks) {
    *hook.original = reinterpret_cast<void*>(GetProcAddress(GetModuleHandleW(hook.module), hook.name));
    if (*hook.original != nullptr || hook.optional) continue;
    cause << "this system has no " << hook.name;
    return false;
  }
  return true;
}

bool install_inline(Hooks hooks, Threads threads, TextWriter& cause) {
  constexpr int kAttempts = 8;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    DetourTransactionBegin();
    if (!attach_all(hooks, cause)) {
      DetourTransactionAbort();
      return false;
    }
    Suspension suspension;
    if (threads == Threads::kSuspend && !suspension.add_other_threads()) {
      DetourTransactionAbort();
    } else if (DetourTransactionCommit() == NO_ERROR) {
      return true;
    }
  }
  cause << "the other threads cannot be suspended";
  return false;
}

void remove_inline(Hooks hooks) {
  DetourTransactionBegin();
  for (const Hook& hook : hooks) {
    if (hook.original != nullptr) DetourDetach(hook.original, hook.replacement);
  }
  DetourTransactionCommit();
}

bool have_room_for_jumps(Hooks hooks, TextWriter& cause) {
  Prologue prologues[kMaxHooks];
  const void* bases[kMaxHooks] = {};
  for (size_t i = 0; i < hooks.size(); ++i) {
    prologues[i].code = static_cast<BYTE*>(DetourCodeFromPointer(*hooks[i].original, nullptr));
    MEMORY_BASIC_INFORMATION region;
    if (VirtualQuery(prologues[i].code, &region, sizeof region) != 0 && region.Type == MEM_IMAGE)
      bases[i] = region.AllocationBase;
  }
  for (size_t i = 0; i < hooks.size(); ++i) {
    if (bases[i] == nullptr) continue;
    if (std::find(bases, bases + i, bases[i]) == bases + i)
      find_branches(Module(bases[i]), {prologues, hooks.size()});
    if (prologues[i].has_room_for_jump()) continue;
    cause << hooks[i].name << " cannot be patched (a branch leads into its first bytes)";
    return false;
  }
  return true;
}

}  // namespace secheap::hook
