// Threads that suspend one another.
#include <atomic>
#include <thread>

#include "hook/scenarios/scenario.h"

namespace secheap::test {
namespace {

// Blocks of each kind, and enough of them to pass through the locks that all heaps share.
void churn(HANDLE heap) {
  void* blocks[60];
  for (const size_t size : {4000, 70000}) {
    for (void*& block : blocks) block = HeapAlloc(heap, 0, size);
    for (void* block : blocks) REQUIRE(HeapFree(heap, 0, block));
  }
  REQUIRE(HeapFree(heap, 0, HeapAlloc(heap, 0, 3 * kMiB)));
}

class BusyThread {
 public:
  explicit BusyThread(HANDLE heap)
      : thread_([this, heap](const std::stop_token& stop) {
          id_ = GetCurrentThreadId();
          while (!stop.stop_requested()) churn(heap);
        }) {
    while (id_ == 0) Sleep(1);
  }

  [[nodiscard]] HANDLE open(DWORD access) const { return OpenThread(access, FALSE, id_); }

 private:
  std::atomic<DWORD> id_ = 0;
  std::jthread thread_;
};

// Two threads at once suspend a third, through a handle that allows no more, and use heaps of their own.
SCENARIO(suspend_and_allocate) {
  const PrivateHeap shared = make_heap();
  const BusyThread busy(shared.get());
  const auto profile = [thread = busy.open(THREAD_SUSPEND_RESUME)] {
    const PrivateHeap own = make_heap();
    for (int round = 0; round < 15; ++round) {
      REQUIRE(SuspendThread(thread) <= 1);
      churn(own.get());
      REQUIRE(ResumeThread(thread) - 1 <= 1);
      Sleep(2);
    }
  };
  const std::jthread second(profile);
  profile();
}

// As a collector does. The suspended thread must not be in the middle of a call.
SCENARIO(lock_suspend_and_walk) {
  const PrivateHeap shared = make_heap();
  const PrivateHeap own = make_heap();
  const BusyThread busy(shared.get());
  HANDLE thread = busy.open(THREAD_ALL_ACCESS);
  for (int round = 0; round < 15; ++round) {
    REQUIRE(HeapLock(shared.get()) && SuspendThread(thread) == 0);
    CONTEXT context{.ContextFlags = CONTEXT_CONTROL};
    REQUIRE(GetThreadContext(thread, &context));
    churn(own.get());
    busy_blocks(shared.get());
    REQUIRE(HeapValidate(shared.get(), 0, nullptr));
    REQUIRE(ResumeThread(thread) == 1 && HeapUnlock(shared.get()));
    Sleep(2);
  }
}

DWORD WINAPI suspend_self(void* /*unused*/) { return SuspendThread(GetCurrentThread()); }

SCENARIO(suspension_counts) {
  const BusyThread busy(GetProcessHeap());
  HANDLE thread = busy.open(THREAD_SUSPEND_RESUME);
  SetLastError(1234);
  for (const DWORD count : {0, 1}) REQUIRE(SuspendThread(thread) == count && GetLastError() == 1234);
  for (const DWORD count : {2, 1, 0}) REQUIRE(ResumeThread(thread) == count);
  REQUIRE(SuspendThread(busy.open(SYNCHRONIZE)) == MAXDWORD && GetLastError() == ERROR_ACCESS_DENIED);
  REQUIRE(SuspendThread(nullptr) == MAXDWORD && GetLastError() == ERROR_INVALID_HANDLE);
  REQUIRE(ResumeThread(thread) == 0);

  // One that has suspended itself holds up no other suspension.
  HANDLE sleeper = CreateThread(nullptr, 0, suspend_self, nullptr, 0, nullptr);
  do {
    Sleep(5);
    REQUIRE(SuspendThread(thread) == 0 && ResumeThread(thread) == 1);
  } while (ResumeThread(sleeper) == 0);
  REQUIRE(WaitForSingleObject(sleeper, INFINITE) == WAIT_OBJECT_0);
}

}  // namespace
}  // namespace secheap::test
