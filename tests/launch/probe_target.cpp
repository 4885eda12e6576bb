// What makes a process hard to attach to.
#include <atomic>
#include <random>

#include "probe.h"

namespace probe {
namespace {

constexpr unsigned kAllocatingThreads = 3;
constexpr size_t kSlots = 256;

std::atomic<bool> stopping = false;
HANDLE threads[kAllocatingThreads + 2];
HANDLE private_heap = nullptr;

struct Slot {
  unsigned char* block = nullptr;
  size_t size = 0;
  unsigned char fill = 0;
};

void check(HANDLE heap, const Slot& slot) {
  require(HeapSize(heap, 0, slot.block) == slot.size, "HeapSize");
  for (size_t i = 0; i < slot.size; i += 7) require(slot.block[i] == slot.fill, "reading a block back");
}

DWORD WINAPI allocate(void* number) {
  const auto seed = static_cast<unsigned>(reinterpret_cast<uintptr_t>(number));
  HANDLE heap = seed == 1 ? private_heap : GetProcessHeap();
  std::minstd_rand random(seed);
  Slot slots[kSlots];
  for (size_t round = 0; !stopping; ++round) {
    if (round % 1024 == 1023) Sleep(1);  // Leaves the attach some of the processor.
    // The last slot keeps a block from before the attach until the end.
    Slot& slot = slots[round < kSlots ? round : random() % (kSlots - 1)];
    // Wine 10 misstates the size of a block that has shrunk by a few bytes, so sizes lie 16 apart.
    const size_t size = 5 + 16 * (random() % (random() % 64 == 0 ? 6000 : 32));
    if (slot.block != nullptr) check(heap, slot);
    if (slot.block != nullptr && random() % 2 == 0) {
      slot.block = static_cast<unsigned char*>(HeapReAlloc(heap, 0, slot.block, size));
    } else {
      require(HeapFree(heap, 0, slot.block), "HeapFree");
      slot.block = static_cast<unsigned char*>(HeapAlloc(heap, 0, size));
    }
    require(slot.block != nullptr, "allocating");
    slot.size = size;
    slot.fill = static_cast<unsigned char>(random());
    FillMemory(slot.block, size, slot.fill);
  }
  for (const Slot& slot : slots) {
    if (slot.block != nullptr) check(heap, slot);
    require(HeapFree(heap, 0, slot.block), "HeapFree");
  }
  return 0;
}

DWORD WINAPI allocate_under_lock(void* /*unused*/) {
  require(HeapLock(GetProcessHeap()), "HeapLock");
  HeapFree(GetProcessHeap(), 0, HeapAlloc(GetProcessHeap(), 0, 100));
  SwitchToThread();
  require(HeapUnlock(GetProcessHeap()), "HeapUnlock");
  return 0;
}

DWORD WINAPI cycle_lock(void* /*unused*/) {
  for (unsigned round = 0; !stopping; ++round) {
    allocate_under_lock(nullptr);
    Sleep(round % 16 == 0 ? 1 : 0);
  }
  return 0;
}

DWORD WINAPI cycle_threads(void* /*unused*/) {
  while (!stopping) {
    HANDLE thread = CreateThread(nullptr, 0, allocate_under_lock, nullptr, 0, nullptr);
    WaitForSingleObject(thread, INFINITE);
    CloseHandle(thread);
    Sleep(1);
  }
  return 0;
}

template <typename Function>
Function* from_ntdll(const char* name) {
  return reinterpret_cast<Function*>(
      reinterpret_cast<void*>(GetProcAddress(GetModuleHandleW(L"ntdll.dll"), name)));
}

ULONG_PTR loader_cookie = 0;

void NTAPI exit_at_once(ULONG /*reason*/, const void* /*module*/, void* /*context*/) {
  TerminateProcess(GetCurrentProcess(), 5);
}

}  // namespace

void start_churn(Words& /*words*/) {
  private_heap = HeapCreate(0, 0, 0);
  for (uintptr_t i = 0; i < kAllocatingThreads; ++i) {
    threads[i] = CreateThread(nullptr, 0, allocate, reinterpret_cast<void*>(i + 1), 0, nullptr);
  }
  threads[kAllocatingThreads] = CreateThread(nullptr, 0, cycle_lock, nullptr, 0, nullptr);
  threads[kAllocatingThreads + 1] = CreateThread(nullptr, 0, cycle_threads, nullptr, 0, nullptr);
}

void stop_churn(Words& /*words*/) {
  stopping = true;
  require(WaitForMultipleObjects(ARRAYSIZE(threads), threads, TRUE, INFINITE) == WAIT_OBJECT_0, "joining");
  require(HeapDestroy(private_heap), "HeapDestroy");
}

void hold_loader_lock(Words& /*words*/) {
  from_ntdll<LONG NTAPI(ULONG, ULONG*, ULONG_PTR*)>("LdrLockLoaderLock")(0, nullptr, &loader_cookie);
}

// Returns once the threads that waited for the lock have had time to run.
void release_loader_lock(Words& /*words*/) {
  from_ntdll<LONG NTAPI(ULONG, ULONG_PTR)>("LdrUnlockLoaderLock")(0, loader_cookie);
  Sleep(500);
}

void exit_on_next_dll(Words& /*words*/) {
  void* cookie = nullptr;
  from_ntdll<LONG NTAPI(ULONG, decltype(&exit_at_once), void*, void**)>("LdrRegisterDllNotification")(
      0, exit_at_once, nullptr, &cookie);
}

void deny_access(Words& /*words*/) {
  ACL empty{};
  SECURITY_DESCRIPTOR descriptor{};
  require(InitializeAcl(&empty, sizeof empty, ACL_REVISION) &&
              InitializeSecurityDescriptor(&descriptor, SECURITY_DESCRIPTOR_REVISION) &&
              SetSecurityDescriptorDacl(&descriptor, TRUE, &empty, FALSE) &&
              SetKernelObjectSecurity(GetCurrentProcess(), DACL_SECURITY_INFORMATION, &descriptor),
          "SetKernelObjectSecurity");
}

}  // namespace probe
