#include "engine/inline.h"

#include "base/bits.h"
#include "engine/threads.h"

// It must follow windows.h.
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
    for (OtherThreads others(THREAD_SUSPEND_RESUME | THREAD_GET_CONTEXT | THREAD_SET_CONTEXT);
         others.advance();) {
      Handle thread;
      if (count_ == ARRAYSIZE(list_->threads) ||
          DuplicateHandle(GetCurrentProcess(), others.handle(), GetCurrentProcess(), thread.put(), 0, FALSE,
                          DUPLICATE_SAME_ACCESS) == FALSE) {
        return false;
      }
      if (SuspendThread(thread.get()) == MAXDWORD) continue;
      list_->threads[count_++] = thread.release();
      // This returns only once the thread has really stopped.
      CONTEXT context;
      context.ContextFlags = CONTEXT_CONTROL;
      if (GetThreadContext(others.handle(), &context) != FALSE &&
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
    if (*hook.original != nullptr) DetourDetach(hook.original, hook.replacement);
  }
  DetourTransactionCommit();
}

bool loops_to_its_start(void* function) {
  constexpr uintptr_t kJumpSize = 5;
  constexpr uintptr_t kReach = 128;  // Of a short jump.
  const uintptr_t start = address_of(function);
  for (void* next = function; next != nullptr && address_of(next) - start < kReach;) {
    void* target = nullptr;
    next = DetourCopyInstruction(nullptr, nullptr, next, &target, nullptr);
    if (address_of(target) > start && address_of(target) < start + kJumpSize) return true;
  }
  return false;
}

}  // namespace secheap::hook
