// Small helpers on the heap API, for the suites and for the programs that they run.
#pragma once

#include <windows.h>

#include <algorithm>
#include <cstddef>
#include <map>
#include <memory>

namespace secheap::test {

inline constexpr size_t kKiB = 1024;
inline constexpr size_t kMiB = 1024 * kKiB;
inline constexpr const wchar_t* kHookName = sizeof(void*) == 8 ? L"secheap64.dll" : L"secheap32.dll";

// Loads the library if need be, and keeps it. Null if either is missing.
template <class Function>
Function* find_function(const wchar_t* library, const char* name) {
  HMODULE module = GetModuleHandleW(library);
  if (module == nullptr && library != kHookName) module = LoadLibraryW(library);
  if (module == nullptr) return nullptr;
  return reinterpret_cast<Function*>(reinterpret_cast<void*>(GetProcAddress(module, name)));
}

inline bool is_wine() { return find_function<void()>(L"ntdll.dll", "wine_get_version") != nullptr; }

// Whether the block is a live one of SecHeap's own heap. Its size must not be zero.
inline bool is_secure(const void* block) {
  const auto usable_size = find_function<size_t(const void*)>(kHookName, "secheap_usable_size");
  return usable_size != nullptr && usable_size(block) != 0;
}

struct DestroyHeap {
  void operator()(HANDLE heap) const { HeapDestroy(heap); }
};
using PrivateHeap = std::unique_ptr<void, DestroyHeap>;

inline PrivateHeap make_heap(DWORD flags = 0, size_t maximum = 0) {
  return PrivateHeap(HeapCreate(flags, 0, maximum));
}

inline bool is_filled(const void* block, size_t from, size_t to, int value) {
  const auto* bytes = static_cast<const unsigned char*>(block);
  return std::all_of(bytes + from, bytes + to, [&](unsigned char byte) { return byte == value; });
}

// The sizes of a heap's busy blocks, by address. The last error then says how the walk ended.
inline std::map<void*, size_t> busy_blocks(HANDLE heap) {
  std::map<void*, size_t> blocks;
  for (PROCESS_HEAP_ENTRY entry{}; HeapWalk(heap, &entry) != FALSE;) {
    if ((entry.wFlags & PROCESS_HEAP_ENTRY_BUSY) != 0) blocks[entry.lpData] = entry.cbData;
  }
  return blocks;
}

}  // namespace secheap::test
