#include "os/windows/threads.h"

#include <atomic>
#include <span>

#include "arch/cpu.h"
#include "base/bits.h"
#include "os/pages.h"
#include "os/platform.h"
#include "os/system.h"
#include "os/windows/ntdll.h"
#include "os/windows/platform.h"

namespace secheap::os {
namespace {

struct BasicInformation {
  NTSTATUS exit_status;
  void* teb;
  ULONG_PTR process;
  ULONG_PTR thread;
  ULONG_PTR affinity;
  LONG priorities[2];
};

constexpr auto kBasicInformation = static_cast<THREADINFOCLASS>(0);

// False unless it is a live thread of this process, and not the caller.
bool ask_about_other(HANDLE thread, const void*& teb) {
  BasicInformation about;
  const bool is_other =
      NtQueryInformationThread(thread, kBasicInformation, &about, sizeof about, nullptr) >= 0 &&
      about.exit_status == static_cast<NTSTATUS>(STILL_ACTIVE) && about.process == GetCurrentProcessId() &&
      about.thread != GetCurrentThreadId();
  // Wine names a thread before it has a TEB, and in 32 bits adds an offset to that null.
  teb = is_other && address_of(about.teb) >= kGranule ? about.teb : nullptr;
  return is_other;
}

constexpr unsigned kTableBits = 13;
constexpr size_t kTableSize = size_t{1} << kTableBits;
constexpr size_t kMaxProbes = 64;

uintptr_t own_teb() { return read_teb(offsetof(NT_TIB, Self)); }

constexpr size_t kIdInTeb = 9 * sizeof(void*);
constexpr auto kPartialCopy = static_cast<NTSTATUS>(0x8000000D);

}  // namespace

const void* teb_of_other_thread(HANDLE thread) {
  const void* teb = nullptr;
  ask_about_other(thread, teb);
  return teb;
}

bool await_suspension(HANDLE thread) {
  CONTEXT context;
  context.ContextFlags = CONTEXT_CONTROL;
  return GetThreadContext(thread, &context) != FALSE;
}

bool OtherThreads::advance() {
  for (HANDLE next = nullptr; NtGetNextThread(GetCurrentProcess(), handle(), access_, 0, 0, &next) >= 0;) {
    thread_ = Handle(next);
    has_skipped_starting_ |= ask_about_other(next, teb_) && teb_ == nullptr;
    if (teb_ != nullptr) return true;
  }
  return false;
}

bool SuspendedThreads::add(HANDLE thread, ACCESS_MASK access, HANDLE& suspended) {
  Handle own;
  if (count_ == std::size(threads_) ||
      DuplicateHandle(GetCurrentProcess(), thread, GetCurrentProcess(), own.put(),
                      access | THREAD_SUSPEND_RESUME, FALSE, 0) == FALSE)
    return false;
  if (SuspendThread(own.get()) != MAXDWORD) suspended = threads_[count_++] = own.release();
  return true;
}

void SuspendedThreads::resume_all() {
  for (HANDLE thread : std::span(threads_, std::exchange(count_, 0))) ResumeThread(Handle(thread).get());
}

// The system links a waiter's stack into a list that the whole process shares, so a waiter counts as a
// holder: it must not be suspended or terminated there. Its waits are short, and it may be stopped between
// two. The lock is marked as awaited by then, so the other waiters miss no wake.
void Mutex::wait() {
  constexpr int kSpins = 100;
  for (int spin = 0; spin < kSpins; ++spin) {
    if (!is_held() && try_lock()) return;
    arch::relax();
  }
  constexpr LARGE_INTEGER kTwentyMilliseconds = {.QuadPart = -200000};
  held_locks::raise();
  while (state_.exchange(kAwaited, std::memory_order_acquire) != kOpen && RtlDllShutdownInProgress() == 0) {
    held_locks::lower();
    held_locks::raise();
    RtlWaitOnAddress(&state_, &kAwaited, sizeof kAwaited, &kTwentyMilliseconds);
  }
}

// At exit the waiters have been killed.
void Mutex::wake() {
  if (RtlDllShutdownInProgress() == 0) RtlWakeAddressSingle(&state_);
}

void held_locks::stop_if_wanted() {
  if (count.get() != 0) return;
  for (Backoff backoff; wanted.load() == NtCurrentTeb() && RtlDllShutdownInProgress() == 0;) backoff.pause();
}

// Entries are keyed by TEB and never removed. Windows reuses those addresses, so the table does not fill up
// with ended threads.
struct ThreadSlot::Entry {
  std::atomic<uintptr_t> teb;
  std::atomic<uintptr_t> word;
  DWORD thread;
  bool retired;
};

void ThreadSlot::start() {
  const KeepLastError keep;
  const DWORD index = TlsAlloc();
  if (index < TLS_MINIMUM_AVAILABLE) {
    offset_ = offsetof(TEB, TlsSlots) + index * sizeof(void*);
    return;
  }
  if (index != TLS_OUT_OF_INDEXES) TlsFree(index);
  table_ = reinterpret_cast<Entry*>(map(align_up(kTableSize * sizeof(Entry), kGranule)));
}

ThreadSlot::Entry* ThreadSlot::find(uintptr_t teb, bool claim) const {
  if (table_ == nullptr) return nullptr;
  const size_t first = static_cast<uint32_t>(teb / kPageSize) * 0x9E3779B1U >> (32 - kTableBits);
  for (size_t probe = 0; probe < kMaxProbes; ++probe) {
    Entry& entry = table_[(first + probe) % kTableSize];
    uintptr_t key = entry.teb.load(std::memory_order_acquire);
    if (key == teb) return &entry;
    if (key != 0) continue;
    if (!claim) return nullptr;
    if (entry.teb.compare_exchange_strong(key, teb)) return &entry;
  }
  return nullptr;
}

ThreadSlot::Entry* ThreadSlot::own_entry() const {
  Entry* entry = find(own_teb(), true);
  const DWORD thread = GetCurrentThreadId();
  if (entry != nullptr && entry->thread != thread) {
    entry->thread = thread;
    entry->retired = false;
    entry->word.store(0, std::memory_order_relaxed);
  }
  return entry;
}

uintptr_t ThreadSlot::get_from_table() const {
  const Entry* entry = own_entry();
  return entry != nullptr ? entry->word.load(std::memory_order_relaxed) : 0;
}

bool ThreadSlot::set_in_table(uintptr_t word) {
  Entry* entry = own_entry();
  if (entry != nullptr) entry->word.store(word, std::memory_order_relaxed);
  return entry != nullptr;
}

uintptr_t ThreadSlot::peek(const void* teb) const {
  if (offset_ == 0) {
    const Entry* entry = find(address_of(teb), false);
    return entry != nullptr ? entry->word.load(std::memory_order_relaxed) : 0;
  }
  uintptr_t word = 0;
  return read_safely(static_cast<const char*>(teb) + offset_, word) ? word : 0;
}

void ThreadSlot::retire() {
  if (Entry* entry = own_entry()) entry->retired = true;
}

void ThreadSlot::renew() {
  Entry* entry = own_entry();
  if (entry == nullptr || !entry->retired) return;
  entry->retired = false;
  entry->word.store(0, std::memory_order_relaxed);
}

// A thread's id lies in its TEB until the system frees that or gives it to another. Unlike a handle, this is
// nothing that the program could count or close.
void ThreadWatch::begin() {
  state_[0] = own_teb() + kIdInTeb;
  state_[1] = GetCurrentThreadId();
  is_watching_ = read_teb(kIdInTeb) == state_[1];
}

void ThreadWatch::end() { is_watching_ = false; }

bool ThreadWatch::has_ended() {
  if (!is_watching_) return false;
  uintptr_t id = 0;
  const NTSTATUS status = NtReadVirtualMemory(
      GetCurrentProcess(), pointer_to(static_cast<uintptr_t>(state_[0])), &id, sizeof id, nullptr);
  const bool is_unmapped = status == kPartialCopy || status == static_cast<NTSTATUS>(STATUS_ACCESS_VIOLATION);
  is_watching_ = status >= 0 ? id == state_[1] : !is_unmapped;
  return !is_watching_;
}

}  // namespace secheap::os
