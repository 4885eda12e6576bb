// What Microsoft documents of whole heaps.
#include <gmock/gmock.h>

#include <atomic>
#include <chrono>
#include <cstring>
#include <future>
#include <thread>
#include <vector>

#include "hook/win32.h"

namespace secheap::test {
namespace {

using namespace std::chrono_literals;

TEST(Heaps, WalkShowsExactlyTheLiveBlocks) {
  const PrivateHeap heap = make_heap();
  const PrivateHeap other = make_heap();
  std::map<void*, size_t> live;
  std::vector<void*> doomed;
  for (const size_t size : {size_t{0}, size_t{24}, size_t{700}, size_t{9000}, size_t{90000}, 3 * kMiB}) {
    for (int i = 0; i < 3; ++i) {
      live[HeapAlloc(heap.get(), 0, size)] = size;
      doomed.push_back(HeapAlloc(heap.get(), 0, size));
      HeapAlloc(other.get(), 0, size);
    }
  }
  for (void* block : doomed) HeapFree(heap.get(), 0, block);

  std::map<void*, size_t> walked = busy_blocks(heap.get());
  EXPECT_EQ(GetLastError(), DWORD{ERROR_NO_MORE_ITEMS});
  // Windows' heap shows some blocks of its own.
  if (!is_wine()) std::erase_if(walked, [&](const auto& entry) { return !live.contains(entry.first); });
  EXPECT_EQ(walked, live);
}

TEST(Heaps, LockBlocksOtherThreadsButNotItsHolder) {
  const PrivateHeap heap = make_heap();
  const PrivateHeap other = make_heap();
  void* first = HeapAlloc(heap.get(), 0, 100000);
  void* second = HeapAlloc(heap.get(), 0, 100000);
  ASSERT_TRUE(HeapLock(heap.get()));
  ASSERT_TRUE(HeapLock(heap.get()));
  std::future<bool> calls[] = {
      std::async(std::launch::async, [&] { return HeapAlloc(heap.get(), 0, 100000) != nullptr; }),
      std::async(std::launch::async, [&] { return HeapFree(heap.get(), 0, first) != FALSE; }),
      std::async(std::launch::async, [&] { return HeapReAlloc(heap.get(), 0, second, 200000) != nullptr; }),
  };
  EXPECT_TRUE(std::async(std::launch::async, [&] { return HeapAlloc(other.get(), 0, 16) != nullptr; }).get());
  EXPECT_TRUE(HeapFree(heap.get(), 0, HeapAlloc(heap.get(), 0, 16)));
  ASSERT_TRUE(HeapUnlock(heap.get()));
  for (auto& call : calls) EXPECT_EQ(call.wait_for(20ms), std::future_status::timeout);
  ASSERT_TRUE(HeapUnlock(heap.get()));
  for (auto& call : calls) EXPECT_TRUE(call.get());
}

TEST(Heaps, StandStillWhileLockedAndStayValidWhileBusy) {
  const PrivateHeap heap = make_heap();
  std::atomic<bool> stop = false;
  const auto churn = [&] {
    // Too large for Windows' low-fragmentation heap, which takes no lock.
    while (!stop) HeapFree(heap.get(), 0, HeapAlloc(heap.get(), 0, 20000));
  };
  std::thread threads[] = {std::thread(churn), std::thread(churn)};
  for (int round = 0; round < 10; ++round) {
    EXPECT_TRUE(HeapValidate(heap.get(), 0, nullptr));
    HeapLock(heap.get());
    const auto before = busy_blocks(heap.get());
    Sleep(1);
    EXPECT_EQ(busy_blocks(heap.get()), before);
    HeapUnlock(heap.get());
    Sleep(1);
  }
  stop = true;
  for (std::thread& thread : threads) thread.join();
}

TEST(Heaps, CanBeDestroyedByAnyThreadWithoutHarmToOthers) {
  const PrivateHeap kept = make_heap();
  std::vector<void*> blocks;
  for (int round = 0; round < 20; ++round) {
    HANDLE heap = HeapCreate(round % 2 == 0 ? 0 : HEAP_NO_SERIALIZE, 0, 0);
    for (size_t size = 1; size < 300000; size *= 3) {
      HeapFree(heap, 0, HeapAlloc(heap, 0, size));
      std::memset(HeapAlloc(heap, 0, size), 0xEE, size);
      blocks.push_back(std::memset(HeapAlloc(kept.get(), 0, 27), 5, 27));
    }
    EXPECT_TRUE(std::async(std::launch::async, [&] { return HeapDestroy(heap); }).get());
  }
  for (void* block : blocks) {
    EXPECT_TRUE(is_filled(block, 0, 27, 5));
    EXPECT_TRUE(HeapFree(kept.get(), 0, block));
  }
}

TEST(Heaps, CompactKeepsLiveBlocks) {
  const PrivateHeap heap = make_heap();
  void* block = std::memset(HeapAlloc(heap.get(), 0, 5000), 5, 5000);
  HeapFree(heap.get(), 0, HeapAlloc(heap.get(), 0, 200000));
  HeapCompact(heap.get(), 0);
  EXPECT_TRUE(is_filled(block, 0, 5000, 5));
  EXPECT_TRUE(HeapValidate(heap.get(), 0, nullptr));
}

TEST(Heaps, OfFixedSizeRunOutAndRecoverAtOnce) {
  const PrivateHeap heap = make_heap(0, 256 * kKiB);
  for (int round = 0; round < 3; ++round) {
    std::vector<void*> blocks;
    while (void* block = HeapAlloc(heap.get(), 0, 10000)) {
      blocks.push_back(block);
      ASSERT_LT(blocks.size(), 27U);
    }
    EXPECT_GT(blocks.size(), 20U);
    for (void* block : blocks) EXPECT_TRUE(HeapFree(heap.get(), 0, block));
  }
}

TEST(Heaps, ThatAreExecutableRunCode) {
  const PrivateHeap heap = make_heap(HEAP_CREATE_ENABLE_EXECUTE);
  constexpr unsigned char kReturn42[] = {0xB8, 42, 0, 0, 0, 0xC3};
  void* code = std::memcpy(HeapAlloc(heap.get(), 0, sizeof kReturn42), kReturn42, sizeof kReturn42);
  code = HeapReAlloc(heap.get(), 0, code, 100000);
  EXPECT_EQ(reinterpret_cast<int (*)()>(code)(), 42);
  EXPECT_TRUE(HeapFree(heap.get(), 0, code));
}

void expect_blocks_inside(char* base, size_t size) {
  using Create = HANDLE NTAPI(ULONG, void*, SIZE_T, SIZE_T, void*, void*);
  const PrivateHeap heap(
      find_function<Create>(L"ntdll.dll", "RtlCreateHeap")(0, base, size, size, nullptr, nullptr));
  ASSERT_NE(heap, nullptr);
  for (int round = 0; round < 100; ++round) {
    auto* block = static_cast<char*>(HeapReAlloc(heap.get(), 0, HeapAlloc(heap.get(), 0, 10), size / 8));
    ASSERT_TRUE(block > base && block < base + size);
    EXPECT_EQ(HeapSize(heap.get(), 0, block), size / 8);
    EXPECT_TRUE(HeapFree(heap.get(), 0, block));
  }
}

TEST(Heaps, InTheCallersMemoryStayInsideIt) {
  HANDLE section = CreateFileMappingW(INVALID_HANDLE_VALUE, nullptr, PAGE_READWRITE, 0, kMiB, nullptr);
  void* view = MapViewOfFile(section, FILE_MAP_WRITE, 0, 0, 0);
  expect_blocks_inside(static_cast<char*>(view), kMiB);
  UnmapViewOfFile(view);
  CloseHandle(section);
}

std::atomic<DWORD> raised;

LONG CALLBACK end_thread_on_exception(EXCEPTION_POINTERS* exception) {
  raised = exception->ExceptionRecord->ExceptionCode;
  ExitThread(0);
}

DWORD WINAPI allocate_too_much(void* argument) {
  const auto [heap, flags] = *static_cast<std::pair<HANDLE, DWORD>*>(argument);
  return HeapAlloc(heap, flags, SIZE_MAX / 2 - kMiB) != nullptr ? 1 : 0;
}

// MinGW has no __try, so the call runs in a thread that the exception ends.
DWORD exception_of(HANDLE heap, DWORD flags) {
  std::pair call{heap, flags};
  raised = 0;
  void* handler = AddVectoredExceptionHandler(FALSE, end_thread_on_exception);
  HANDLE thread = CreateThread(nullptr, 0, allocate_too_much, &call, 0, nullptr);
  WaitForSingleObject(thread, INFINITE);
  CloseHandle(thread);
  RemoveVectoredExceptionHandler(handler);
  return raised;
}

TEST(Heaps, RaiseAnExceptionOnlyOnRequest) {
  const PrivateHeap heap = make_heap();
  EXPECT_EQ(exception_of(heap.get(), 0), 0U);
  EXPECT_EQ(exception_of(heap.get(), HEAP_GENERATE_EXCEPTIONS), STATUS_NO_MEMORY);
  // Wine looks only at the flags of the call.
  if (is_wine()) return;
  EXPECT_EQ(exception_of(make_heap(HEAP_GENERATE_EXCEPTIONS).get(), 0), STATUS_NO_MEMORY);
}

}  // namespace
}  // namespace secheap::test
