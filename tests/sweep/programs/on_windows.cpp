#include <windows.h>

#include <thread>
#include <vector>

#include "subject.h"

namespace secheap::test {
namespace {

// A heap of fixed size stays the system's.
void in_system_heap(const Victim& victim) {
  HANDLE heap = HeapCreate(0, 0, kMiB);
  victim.point_from(static_cast<uintptr_t*>(HeapAlloc(heap, 0, 100))[3]);
  victim.free_and_flood();
  HeapDestroy(heap);
}

void in_mapping(const Victim& victim) {
  auto* pages =
      static_cast<uintptr_t*>(VirtualAlloc(nullptr, kMiB, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE));
  victim.point_from(pages[9000]);
  DWORD before = 0;
  require(VirtualProtect(pages, kMiB, PAGE_READONLY, &before) &&
          VirtualProtect(pages, 1, PAGE_NOACCESS, &before));
  victim.free_and_flood();
  VirtualFree(pages, 0, MEM_RELEASE);
}

void in_sealed_global(const Victim& victim) {
  alignas(4096) static uintptr_t page[4096 / sizeof(uintptr_t)];
  victim.point_from(page[5]);
  DWORD before = 0;
  require(VirtualProtect(page, sizeof page, PAGE_READONLY, &before));
  victim.free_and_flood();
  require(VirtualProtect(page, sizeof page, PAGE_READWRITE, &before));
  page[5] = 0;
}

void* first_fiber = nullptr;

void WINAPI hold_in_fiber(void* victim) {
  volatile uintptr_t local = 0;
  static_cast<const Victim*>(victim)->point_from(local);
  SwitchToFiber(first_fiber);
}

void in_fiber(const Victim& victim) {
  first_fiber = ConvertThreadToFiber(nullptr);
  void* fiber = CreateFiber(0, hold_in_fiber, const_cast<Victim*>(&victim));
  SwitchToFiber(fiber);
  victim.free_and_flood();
  DeleteFiber(fiber);
}

void beside_sweeps(const std::function<void(HANDLE sweeper)>& job) {
  static std::atomic<int> is_over{0};
  HANDLE sweeper = CreateThread(
      nullptr, 0,
      [](void*) WINAPI -> DWORD {
        while (is_over == 0) churn(kMiB);
        return 0;
      },
      nullptr, 0, nullptr);
  job(sweeper);
  is_over = 1;
  require(WaitForSingleObject(sweeper, INFINITE) == WAIT_OBJECT_0);
}

// The program suspends the sweeping thread, locks its heap, loads libraries and starts threads.
void bustle() {
  beside_sweeps([](HANDLE sweeper) {
    for (int round = 0; round < 60; ++round) {
      require(SuspendThread(sweeper) == 0);
      churn(2 * kMiB);
      require(ResumeThread(sweeper) == 1);
      require(HeapLock(GetProcessHeap()));
      churn(2 * kMiB);
      require(HeapUnlock(GetProcessHeap()));
      require(FreeLibrary(LoadLibraryW(L"version.dll")));
      std::thread([] { churn(kMiB); }).join();
    }
  });
}

void wait_in_full() {
  beside_sweeps([](HANDLE /*sweeper*/) {
    HANDLE never = CreateEventW(nullptr, TRUE, FALSE, nullptr);
    const ULONGLONG start = GetTickCount64();
    Sleep(100);
    require(SleepEx(100, TRUE) == 0 && WaitForSingleObjectEx(never, 100, TRUE) == WAIT_TIMEOUT);
    require(GetTickCount64() - start >= 280);
  });
}

void exit_beside_sweeps() {
  for (int count = 0; count < 3; ++count) std::thread([] { churn(SIZE_MAX); }).detach();
  churn(64 * kMiB);
}

}  // namespace

bool is_reserved(uintptr_t address) {
  MEMORY_BASIC_INFORMATION region;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return VirtualQuery(reinterpret_cast<void*>(address), &region, sizeof region) != 0 &&
         region.State != MEM_FREE;
}

Places places_of_this_system() {
  return {{"system-heap", in_system_heap},
          {"mapping", in_mapping},
          {"sealed-global", in_sealed_global},
          {"fiber", in_fiber}};
}

Scenarios scenarios_of_this_system() { return {{"bustle", bustle}, {"exit", exit_beside_sweeps}}; }
Scenarios wait_scenarios() { return {{"wait", wait_in_full}}; }

}  // namespace secheap::test
