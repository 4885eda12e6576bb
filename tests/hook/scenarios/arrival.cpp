// What the hook finds when it arrives, and which blocks it then serves.
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>

#include "hook/scenarios/scenario.h"

// It must follow windows.h.
#include <detours.h>

namespace secheap::test {
namespace {

bool serves(HANDLE heap) {
  void* block = HeapAlloc(heap, 0, 100);
  const bool secure = is_secure(block);
  REQUIRE(HeapFree(heap, 0, block));
  return secure;
}

bool delays_reuse(HANDLE heap) {
  void* first = HeapAlloc(heap, 0, 20000);
  HeapFree(heap, 0, first);
  return HeapAlloc(heap, 0, 20000) != first;
}

SCENARIO(serves_ordinary_heaps) {
  REQUIRE(find_function<int()>(kHookName, "secheap_is_active")() == 1);
  REQUIRE(is_secure(std::malloc(10)));  // NOLINT(clang-analyzer-unix.Malloc)
  REQUIRE(serves(GetProcessHeap()));
  REQUIRE(serves(make_heap().get()));
  REQUIRE(serves(make_heap(HEAP_NO_SERIALIZE).get()));
  for (const DWORD flag : {HEAP_CREATE_ENABLE_EXECUTE, HEAP_GENERATE_EXCEPTIONS}) {
    REQUIRE(!serves(make_heap(flag).get()) && delays_reuse(make_heap(flag).get()));
  }
  REQUIRE(!serves(make_heap(0, kMiB).get()) && !delays_reuse(make_heap(0, kMiB).get()));
}

SCENARIO(older_blocks) {
  const PrivateHeap older = make_heap();
  const PrivateHeap fixed = make_heap(0, kMiB);
  std::vector<std::pair<HANDLE, void*>> blocks;
  for (HANDLE heap : {GetProcessHeap(), older.get(), fixed.get()}) {
    for (int i = 0; i < 2; ++i) blocks.emplace_back(heap, std::memset(HeapAlloc(heap, 0, 300), 9, 300));
  }
  void* from_runtime = std::memset(std::malloc(300), 9, 300);
  load_hook();

  bool grow = false;
  for (auto [heap, block] : blocks) {
    REQUIRE(HeapSize(heap, 0, block) == 300 && HeapValidate(heap, 0, block));
    grow = !grow;
    if (grow) block = HeapReAlloc(heap, HEAP_ZERO_MEMORY, block, 90000);
    REQUIRE(is_filled(block, 0, 300, 9) && (!grow || is_filled(block, 300, 90000, 0)));
    REQUIRE(is_secure(block) == (grow && heap == GetProcessHeap()));
    REQUIRE(HeapFree(heap, 0, block));
  }
  void* moved = std::realloc(from_runtime, 5000);  // NOLINT(bugprone-suspicious-realloc-usage)
  REQUIRE(is_secure(moved) && is_filled(moved, 0, 300, 9));
  std::free(moved);
  REQUIRE(!serves(older.get()) && delays_reuse(older.get()));
  REQUIRE(!serves(fixed.get()) && !delays_reuse(fixed.get()));
}

SCENARIO(arrive_amid_locks) {
  std::atomic<bool> stop = false;
  const auto cycle = [&] {
    for (HANDLE heap = GetProcessHeap(); !stop;) {
      HeapLock(heap);
      void* block = HeapAlloc(heap, 0, 64);
      HeapUnlock(heap);
      REQUIRE(HeapFree(heap, 0, block));
      std::thread([] { std::free(std::malloc(10)); }).join();
    }
  };
  const std::jthread threads[] = {std::jthread(cycle), std::jthread(cycle), std::jthread(cycle)};
  load_hook();
  REQUIRE(serves(GetProcessHeap()));
  stop = true;
}

using Free = BOOLEAN NTAPI(HANDLE, ULONG, void*);
Free* next_free = nullptr;
std::atomic<int> frees_seen;

BOOL NTAPI count_free(HANDLE heap, ULONG flags, void* block) {
  ++frees_seen;
  return next_free(heap, flags, block);
}

// Another product's hook. If it came first, it sees the calls that reach the system's heap.
SCENARIO(another_hook) {
  const bool first = arguments.at(0) == "first";
  if (!first) load_hook();
  next_free = find_function<Free>(L"ntdll.dll", "RtlFreeHeap");
  DetourTransactionBegin();
  DetourAttach(reinterpret_cast<void**>(&next_free), reinterpret_cast<void*>(count_free));
  REQUIRE(DetourTransactionCommit() == NO_ERROR);
  if (first) load_hook();

  REQUIRE(serves(GetProcessHeap()));
  const PrivateHeap fixed = make_heap(0, kMiB);
  HANDLE heap = first ? fixed.get() : GetProcessHeap();
  const int before = frees_seen;
  REQUIRE(HeapFree(heap, 0, HeapAlloc(heap, 0, 10)));
  REQUIRE(frees_seen > before);
}

using AllocatePages = LONG NTAPI(HANDLE, void**, ULONG_PTR, SIZE_T*, ULONG, ULONG);
AllocatePages* next_allocate_pages = nullptr;
void* records[8] = {};
size_t records_left = 0;

LONG NTAPI free_a_record(HANDLE process, void** start, ULONG_PTR bits, SIZE_T* size, ULONG type,
                         ULONG access) {
  if (records_left != 0) {
    void* record = records[--records_left];
    if (records_left % 2 == 0) record = HeapReAlloc(GetProcessHeap(), 0, record, 300000);
    REQUIRE(record != nullptr && HeapFree(GetProcessHeap(), 0, record));
  }
  return next_allocate_pages(process, start, bits, size, type, access);
}

// Another product hooks a system call that SecHeap makes under a lock, and frees blocks in it.
SCENARIO(free_in_another_hook) {
  for (void*& record : records) record = HeapAlloc(GetProcessHeap(), 0, 100000);
  next_allocate_pages = find_function<AllocatePages>(L"ntdll.dll", "NtAllocateVirtualMemory");
  DetourTransactionBegin();
  DetourAttach(reinterpret_cast<void**>(&next_allocate_pages), reinterpret_cast<void*>(free_a_record));
  REQUIRE(DetourTransactionCommit() == NO_ERROR);
  records_left = std::size(records);
  while (records_left != 0) REQUIRE(HeapAlloc(GetProcessHeap(), 0, 900000));
  REQUIRE(serves(GetProcessHeap()) && std::ranges::none_of(records, is_secure));
}

void* NTAPI free_unseen(void* /*block*/) { return nullptr; }

// The named function of ntdll frees without reaching RtlFreeHeap.
SCENARIO(private_free) {
  void* function = find_function<void>(L"ntdll.dll", arguments.at(0).c_str());
  DetourTransactionBegin();
  DetourAttach(&function, reinterpret_cast<void*>(free_unseen));
  REQUIRE(DetourTransactionCommit() == NO_ERROR);
  load_hook();
  REQUIRE(!serves(GetProcessHeap()));
}

BOOLEAN NTAPI call_valid(HANDLE /*heap*/, ULONG /*flags*/, const void* /*block*/) { return TRUE; }
SIZE_T NTAPI call_small(HANDLE /*heap*/, ULONG /*flags*/, const void* /*block*/) { return 40; }

// older|newer|segment. Every heap vouches for every block, as Windows' may for a low-fragmentation one.
SCENARIO(free_to_credulous_heap) {
  const PrivateHeap owner = make_heap();
  const PrivateHeap other = make_heap();
  void* block = HeapAlloc(owner.get(), 0, 40);
  void* validate = find_function<void>(L"ntdll.dll", "RtlValidateHeap");
  void* size = find_function<void>(L"ntdll.dll", "RtlSizeHeap");
  DetourTransactionBegin();
  DetourAttach(&validate, reinterpret_cast<void*>(call_valid));
  DetourAttach(&size, reinterpret_cast<void*>(call_small));
  REQUIRE(DetourTransactionCommit() == NO_ERROR);
  load_hook();

  // Enough newer ones to leave the heap's first reservation.
  for (int i = 0; i < (arguments.at(0) == "newer" ? 500 : 1); ++i) {
    void* newer = HeapAlloc(owner.get(), 0, 10000);
    if (arguments[0] == "newer") block = newer;
  }
  if (arguments[0] == "segment") {
    // Wine's later segments have no header like those of Windows.
    auto* words = static_cast<uintptr_t*>(VirtualAlloc(nullptr, 4096, MEM_COMMIT, PAGE_READWRITE));
    words[2] = 0xFFEEFFEE;
    words[sizeof(void*) == 8 ? 5 : 6] = reinterpret_cast<uintptr_t>(owner.get());
    block = words + 64;
  }
  HeapFree(other.get(), 0, block);
  // A later check must not be what stops it.
  TerminateProcess(GetCurrentProcess(), 0);
}

// One function is made too short for a patch. No other may then be patched.
SCENARIO(unpatchable_function) {
  constexpr unsigned char kReturnAtOnce[] = {0xC3, 0x50, 0x50, 0x50, 0x50};
  void* victim = find_function<void>(L"ntdll.dll", "RtlCompactHeap");
  DWORD protection = 0;
  REQUIRE(VirtualProtect(victim, sizeof kReturnAtOnce, PAGE_EXECUTE_READWRITE, &protection));
  std::memcpy(victim, kReturnAtOnce, sizeof kReturnAtOnce);
  const auto* other = find_function<const char>(L"ntdll.dll", "RtlAllocateHeap");
  const std::string code(other, 16);
  load_hook();
  REQUIRE(code == std::string(other, 16));
  REQUIRE(!serves(GetProcessHeap()) && delays_reuse(make_heap().get()));
}

// Loads the libraries, prints its id, and runs a command while this process lives.
SCENARIO(run_after_loading) {
  for (size_t i = 1; i < arguments.size(); ++i) REQUIRE(LoadLibraryA(arguments[i].c_str()));
  std::printf("%lu ", GetCurrentProcessId());
  std::fflush(stdout);
  std::string line = arguments.at(0);
  STARTUPINFOA startup{sizeof startup};
  startup.dwFlags = STARTF_USESTDHANDLES;
  startup.hStdOutput = GetStdHandle(STD_OUTPUT_HANDLE);
  PROCESS_INFORMATION child;
  REQUIRE(
      CreateProcessA(nullptr, line.data(), nullptr, nullptr, TRUE, 0, nullptr, nullptr, &startup, &child));
  WaitForSingleObject(child.hProcess, INFINITE);
}

}  // namespace
}  // namespace secheap::test
