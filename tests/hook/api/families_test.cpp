// The allocators that are built on the heap: Local, Global, COM, ntdll's own, and the C runtimes.
#include <gmock/gmock.h>

#include <cstring>
#include <string>

#include "hook/win32.h"

// They must follow windows.h.
#include <malloc.h>
#include <objbase.h>
#include <oleauto.h>
#include <winternl.h>

namespace secheap::test {
namespace {

TEST(Families, FixedLocalBlocksAndHeapBlocksAreInterchangeable) {
  HANDLE heap = GetProcessHeap();
  void* block = std::memset(HeapAlloc(heap, 0, 50), 3, 50);
  EXPECT_EQ(LocalSize(block), 50U);
  block = LocalReAlloc(block, 9000, LMEM_MOVEABLE | LMEM_ZEROINIT);
  EXPECT_TRUE(is_filled(block, 0, 50, 3) && is_filled(block, 50, 9000, 0));
  EXPECT_EQ(LocalFree(block), nullptr);

  block = HeapReAlloc(heap, 0, std::memset(LocalAlloc(LMEM_FIXED, 50), 3, 50), 9000);
  EXPECT_TRUE(is_filled(block, 0, 50, 3));
  EXPECT_EQ(GlobalSize(block), 9000U);
  EXPECT_TRUE(HeapFree(heap, 0, block));
}

TEST(Families, MoveableBlocksKeepTheirHandleAsTheyMove) {
  HGLOBAL handle = GlobalAlloc(GMEM_MOVEABLE, 10);
  std::memset(GlobalLock(handle), 3, 10);
  GlobalUnlock(handle);
  for (size_t size = 30; size < 4 * kMiB; size *= 5) {
    ASSERT_EQ(GlobalReAlloc(handle, size, GMEM_MOVEABLE | GMEM_ZEROINIT), handle);
    const void* bytes = GlobalLock(handle);
    EXPECT_EQ(GlobalHandle(bytes), handle);
    EXPECT_EQ(GlobalSize(handle), size);
    EXPECT_TRUE(is_filled(bytes, 0, 10, 3) && is_filled(bytes, 10, size, 0));
    GlobalUnlock(handle);
  }
  EXPECT_EQ(GlobalFree(handle), nullptr);
}

TEST(Families, TheTaskAllocatorKnowsItsBlocks) {
  IMalloc* allocator = nullptr;
  ASSERT_EQ(CoGetMalloc(1, &allocator), S_OK);
  void* block = CoTaskMemRealloc(std::memset(CoTaskMemAlloc(33), 3, 33), 777);
  EXPECT_TRUE(is_filled(block, 0, 33, 3));
  EXPECT_EQ(allocator->GetSize(block), 777U);
  EXPECT_EQ(allocator->DidAlloc(block), 1);
  CoTaskMemFree(block);

  BSTR text = SysAllocString(L"short");
  ASSERT_TRUE(SysReAllocString(&text, std::wstring(5000, L'x').c_str()));
  EXPECT_EQ(SysStringLen(text), 5000U);
  SysFreeString(text);
}

TEST(Families, NtdllFreesWhatItAndOthersAllocate) {
  for (int round = 0; round < 2000; ++round) {
    ASSERT_EQ(GetProcAddress(GetModuleHandleW(L"kernel32.dll"), "NoSuchFunction"), nullptr);
    ANSI_STRING narrow;
    RtlInitAnsiString(&narrow, "some text");
    UNICODE_STRING wide;
    ASSERT_EQ(RtlAnsiStringToUnicodeString(&wide, &narrow, TRUE), 0);
    RtlFreeUnicodeString(&wide);
    wide = {0, 20, static_cast<wchar_t*>(HeapAlloc(GetProcessHeap(), 0, 20))};
    RtlFreeUnicodeString(&wide);
  }
  wchar_t* message = nullptr;
  ASSERT_NE(FormatMessageW(FORMAT_MESSAGE_ALLOCATE_BUFFER | FORMAT_MESSAGE_FROM_STRING, L"text", 0, 0,
                           reinterpret_cast<wchar_t*>(&message), 0, nullptr),
            0U);
  EXPECT_TRUE(HeapFree(GetProcessHeap(), 0, message));
}

class Runtime : public testing::TestWithParam<const wchar_t*> {
 protected:
  template <class Result, class... Arguments>
  Result call(const char* name, Arguments... arguments) {
    return find_function<Result(Arguments...)>(GetParam(), name)(arguments...);
  }

  void* filled(size_t size) { return std::memset(call<void*>("malloc", size), 3, size); }
};

INSTANTIATE_TEST_SUITE_P(Each, Runtime, testing::Values(L"msvcrt.dll", L"ucrtbase.dll"));

TEST_P(Runtime, SharesItsBlocksWithItsHeap) {
  HANDLE heap = call<HANDLE>("_get_heap_handle");
  void* block = filled(77);
  EXPECT_EQ(call<size_t>("_msize", block), 77U);
  EXPECT_EQ(HeapSize(heap, 0, block), 77U);
  EXPECT_TRUE(HeapFree(heap, 0, block));
  call<void>("free", HeapAlloc(heap, 0, 77));
}

TEST_P(Runtime, ExpandsWithoutMoving) {
  void* block = filled(500);
  EXPECT_EQ(call<void*>("_expand", block, size_t{100}), block);
  EXPECT_EQ(call<void*>("_expand", block, 256 * kMiB), nullptr);
  EXPECT_THAT(call<size_t>("_msize", block), testing::AllOf(testing::Ge(100U), testing::Le(500U)));
  call<void>("free", block);
}

TEST_P(Runtime, KeepsAlignmentThroughResizes) {
  for (size_t alignment = 16; alignment <= 64 * kKiB; alignment *= 4) {
    void* block = std::memset(call<void*>("_aligned_malloc", size_t{90}, alignment), 3, 90);
    block = call<void*>("_aligned_realloc", block, size_t{90000}, alignment);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(block) % alignment, 0U);
    EXPECT_TRUE(is_filled(block, 0, 90, 3));
    call<void>("_aligned_free", block);
  }
}

TEST_P(Runtime, FindsItsBlocksByWalking) {
  void* block = filled(12345);
  EXPECT_EQ(call<int>("_heapchk"), _HEAPOK);
  _HEAPINFO entry{};
  while (entry._pentry != block) ASSERT_EQ(call<int>("_heapwalk", &entry), _HEAPOK);
  EXPECT_EQ(entry._size, 12345U);
  EXPECT_EQ(entry._useflag, _USEDENTRY);
  call<void>("free", block);
}

TEST(Families, RecallocZeroesAllGrowthInDirtyMemory) {
  const auto recalloc = find_function<void*(void*, size_t, size_t)>(L"ucrtbase.dll", "_recalloc");
  for (size_t first = 1; first < 200; ++first) {
    void* block = nullptr;
    for (size_t old_size = 0, size = first; size < 5000; old_size = size, size += size / 2 + 1) {
      block = recalloc(block, size, 1);
      ASSERT_TRUE(is_filled(block, 0, old_size, 0xFF) && is_filled(block, old_size, size, 0)) << size;
      std::memset(block, 0xFF, size);
    }
    find_function<void(void*)>(L"ucrtbase.dll", "free")(block);
  }
}

}  // namespace
}  // namespace secheap::test
