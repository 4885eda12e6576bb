// Inline hooks, through Microsoft Detours.
#include <algorithm>

#include "base/bits.h"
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
    if (threads_) threads_->resume_all();
  }

  bool add_other_threads() {
    constexpr ACCESS_MASK kAccess = THREAD_SUSPEND_RESUME | THREAD_GET_CONTEXT | THREAD_SET_CONTEXT;
    threads_ = make_pages<os::SuspendedThreads>();
    if (!threads_) return false;
    for (os::OtherThreads others(kAccess); others.advance();) {
      HANDLE thread = nullptr;
      if (!threads_->add(others.handle(), kAccess | THREAD_QUERY_LIMITED_INFORMATION, thread)) return false;
      if (thread != nullptr && os::await_suspension(thread) && DetourUpdateThread(thread) != NO_ERROR)
        return false;
    }
    return true;
  }

 private:
  Pages<os::SuspendedThreads> threads_;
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
