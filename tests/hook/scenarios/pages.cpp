// Programs that protect the pages of their blocks, or call the heap from code that cannot be unwound.
#include <cstring>

#include "hook/scenarios/scenario.h"

namespace secheap::test {
namespace {

constexpr size_t kPage = 4096;

char* page_after(void* address) {
  return reinterpret_cast<char*>((reinterpret_cast<uintptr_t>(address) / kPage + 1) * kPage);
}

void protect(void* start, size_t size, DWORD protection) {
  DWORD before = 0;
  REQUIRE(VirtualProtect(start, size, protection, &before));
}

// The system's heap too can free a block with a closed page in its middle. It cannot use that page again, so
// only SecHeap's is asked to.
SCENARIO(free_protected_blocks) {
  for (const size_t size : {4 * kPage, 100 * kKiB, 2 * kMiB}) {
    for (const DWORD protection : {PAGE_READONLY, PAGE_NOACCESS, PAGE_EXECUTE_READ}) {
      HANDLE heap = HeapCreate(0, 0, 0);
      void* block = HeapAlloc(heap, HEAP_ZERO_MEMORY, size);
      const bool is_served = is_secure(block);
      protect(page_after(block) + kPage, kPage, protection);
      REQUIRE(HeapFree(heap, 0, block));
      for (size_t bytes = 0; is_served && bytes < 8 * kMiB; bytes += size)
        REQUIRE(HeapFree(heap, 0, std::memset(HeapAlloc(heap, 0, size), 1, size)));
      REQUIRE(HeapDestroy(heap));
    }
  }
}

// Every other block holds code, and the rest are freed.
SCENARIO(free_beside_code) {
  for (const size_t size : {100, 5000, 70000}) {
    std::vector<void*> blocks(100);
    for (void*& block : blocks) block = HeapAlloc(GetProcessHeap(), 0, size);
    std::ranges::sort(blocks);
    for (size_t i = 0; i < blocks.size(); i += 2)
      protect(std::memset(blocks[i], 0xC3, size), size, PAGE_EXECUTE_READWRITE);
    for (size_t i = 1; i < blocks.size(); i += 2) REQUIRE(HeapFree(GetProcessHeap(), 0, blocks[i]));
    for (size_t i = 0; i < blocks.size(); i += 2) {
      for (const size_t offset : {size_t{0}, size - 1}) {
        MEMORY_BASIC_INFORMATION region;
        REQUIRE(VirtualQuery(static_cast<char*>(blocks[i]) + offset, &region, sizeof region));
        REQUIRE(region.Protect == PAGE_EXECUTE_READWRITE);
      }
    }
  }
}

LONG CALLBACK fail_at_fault(EXCEPTION_POINTERS* /*exception*/) {
  require(false, "no exception is raised", __LINE__);
  return EXCEPTION_CONTINUE_SEARCH;
}

void allocate_a_few() {
  for (int i = 0; i < 20; ++i) REQUIRE(HeapFree(GetProcessHeap(), 0, HeapAlloc(GetProcessHeap(), 0, 40)));
}

// Calls a function with the frame pointer that it is given.
struct OddCode {
#ifdef _WIN64
  // push rbp; mov rbp, rdx; sub rsp, 32; call rcx; nop; add rsp, 32; pop rbp; ret
  uint8_t code[20] = {0x55, 0x48, 0x89, 0xd5, 0x48, 0x83, 0xec, 32,  0xff,
                      0xd1, 0x90, 0x48, 0x83, 0xc4, 32,   0x5d, 0xc3};
  // They claim that rbp is the frame pointer, and that the frame is 2 GiB long.
  uint8_t tables[2][12] = {{1, 4, 2, 5, 4, 3, 1, 0x50}, {1, 4, 3, 0, 4, 0x11, 0, 0, 0xff, 0x7f}};
  RUNTIME_FUNCTION function = {0, sizeof code, {}};
#else
  // push ebp; mov ebp, [esp+12]; call [esp+8]; pop ebp; ret
  uint8_t code[11] = {0x55, 0x8b, 0x6c, 0x24, 12, 0xff, 0x54, 0x24, 8, 0x5d, 0xc3};
#endif
};

SCENARIO(allocate_in_odd_frames) {
  AddVectoredExceptionHandler(TRUE, fail_at_fault);
  void* pages = VirtualAlloc(nullptr, 16 * kPage, MEM_RESERVE, PAGE_NOACCESS);
  auto* odd = new (VirtualAlloc(pages, kPage, MEM_COMMIT, PAGE_EXECUTE_READWRITE)) OddCode;
  const auto call_with_odd_pointers = [odd] {
    const auto top = reinterpret_cast<uintptr_t>(reinterpret_cast<NT_TIB*>(NtCurrentTeb())->StackBase);
    for (const uintptr_t pointer : {uintptr_t{0}, uintptr_t{16}, top - sizeof top, top, ~uintptr_t{15}})
      reinterpret_cast<void (*)(void (*)(), uintptr_t)>(odd)(allocate_a_few, pointer);
  };
  call_with_odd_pointers();
#ifdef _WIN64
  // The last lies on a page that is not there.
  for (const size_t table : {offsetof(OddCode, tables), offsetof(OddCode, tables) + 12, 2 * kPage}) {
    odd->function.UnwindData = static_cast<DWORD>(table);
    REQUIRE(RtlAddFunctionTable(&odd->function, 1, reinterpret_cast<uintptr_t>(odd)));
    call_with_odd_pointers();
    RtlDeleteFunctionTable(&odd->function);
  }
#endif
}

}  // namespace
}  // namespace secheap::test
