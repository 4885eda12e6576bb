// What Microsoft documents of single blocks. This suite runs on the system's heap, and then under each
// profile.
#include <gmock/gmock.h>

#include <cstring>

#include "hook/win32.h"

namespace secheap::test {
namespace {

constexpr size_t kSizes[] = {0, 1, 15, 16, 17, 255, 4096, 4097, 70000, 600000, 3 * kMiB};
constexpr size_t kImpossible = SIZE_MAX - 64 * kKiB;
constexpr DWORD kUntouched = 0xC0FFEE;

class Blocks : public testing::TestWithParam<bool> {
 protected:
  void* filled(size_t size, int value) {
    void* block = HeapAlloc(heap_, 0, size);
    return block != nullptr ? std::memset(block, value, size) : nullptr;
  }

  PrivateHeap own_ = make_heap();
  HANDLE heap_ = GetParam() ? own_.get() : GetProcessHeap();
};

INSTANTIATE_TEST_SUITE_P(InPrivateHeap, Blocks, testing::Bool());

TEST_P(Blocks, AreAlignedAndHaveTheirExactSize) {
  for (const size_t size : kSizes) {
    void* block = filled(size, 1);
    ASSERT_NE(block, nullptr);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(block) % MEMORY_ALLOCATION_ALIGNMENT, 0U);
    EXPECT_EQ(HeapSize(heap_, 0, block), size);
    EXPECT_EQ(HeapFree(heap_, 0, block), TRUE);
  }
}

TEST_P(Blocks, OfEachPowerOfTwoCanLiveTogether) {
  for (size_t size = 1; size <= 64 * kMiB; size *= 2) {
    char* blocks[3];
    for (char*& block : blocks) {
      block = static_cast<char*>(HeapAlloc(heap_, 0, size));
      ASSERT_NE(block, nullptr) << size;
      for (size_t offset = 0; offset < size; offset += 64 * kKiB) block[offset] = 1;
      block[size - 1] = 1;
    }
    for (char* block : blocks) EXPECT_TRUE(HeapFree(heap_, 0, block));
  }
}

TEST_P(Blocks, AreZeroedOnRequestEvenInDirtyMemory) {
  for (const size_t size : kSizes) {
    for (size_t round = 0; round < (size < 8 * kKiB ? 600U : 3U); ++round) {
      void* block = HeapAlloc(heap_, HEAP_ZERO_MEMORY, size);
      ASSERT_TRUE(is_filled(block, 0, size, 0)) << size;
      HeapFree(heap_, 0, std::memset(block, 0xFF, size));
    }
  }
}

TEST_P(Blocks, KeepTheirBytesAndZeroOnlyTheGrowth) {
  for (const size_t from : kSizes) {
    for (const size_t to : {size_t{0}, from / 2, from, from + 1, 2 * from + 100}) {
      void* block = HeapReAlloc(heap_, HEAP_ZERO_MEMORY, filled(from, 7), to);
      ASSERT_NE(block, nullptr);
      EXPECT_EQ(HeapSize(heap_, 0, block), to);
      EXPECT_TRUE(is_filled(block, 0, std::min(from, to), 7)) << from << " to " << to;
      EXPECT_TRUE(is_filled(block, std::min(from, to), to, 0)) << from << " to " << to;
      HeapFree(heap_, 0, block);
    }
  }
}

TEST_P(Blocks, ShrinkAndGrowBackInPlace) {
  for (const size_t size : {size_t{200}, size_t{5000}, size_t{70000}, 3 * kMiB}) {
    void* block = filled(size, 7);
    ASSERT_EQ(HeapReAlloc(heap_, HEAP_REALLOC_IN_PLACE_ONLY, block, size / 2), block);
    EXPECT_EQ(HeapSize(heap_, 0, block), size / 2);
    void* grown = HeapReAlloc(heap_, HEAP_REALLOC_IN_PLACE_ONLY | HEAP_ZERO_MEMORY, block, size);
    EXPECT_THAT(grown, testing::AnyOf(block, nullptr));
    EXPECT_TRUE(is_filled(block, 0, size / 2, 7));
    EXPECT_TRUE(grown == nullptr || is_filled(block, size / 2, size, 0));
    HeapFree(heap_, 0, block);
  }
}

TEST_P(Blocks, StayWholeWhenAResizeFails) {
  void* block = filled(100, 7);
  EXPECT_EQ(HeapReAlloc(heap_, 0, block, kImpossible), nullptr);
  EXPECT_EQ(HeapReAlloc(heap_, HEAP_REALLOC_IN_PLACE_ONLY, block, 512 * kMiB), nullptr);
  EXPECT_EQ(HeapSize(heap_, 0, block), 100U);
  EXPECT_TRUE(is_filled(block, 0, 100, 7));
  EXPECT_TRUE(HeapFree(heap_, 0, block));
}

TEST_P(Blocks, LeaveTheLastErrorAloneOnSuccess) {
  for (const size_t size : kSizes) {
    SetLastError(kUntouched);
    void* block = HeapAlloc(heap_, 0, size);
    block = HeapReAlloc(heap_, 0, block, 3 * size + 64);
    HeapSize(heap_, 0, block);
    HeapValidate(heap_, 0, block);
    HeapFree(heap_, 0, block);
    HeapFree(heap_, 0, nullptr);
    const DWORD error = GetLastError();
    EXPECT_EQ(error, kUntouched) << size;
  }
}

TEST_P(Blocks, OfImpossibleSizesAreRefused) {
  for (const size_t size : {SIZE_MAX, SIZE_MAX - 7, kImpossible, SIZE_MAX / 4 * 3}) {
    EXPECT_EQ(HeapAlloc(heap_, 0, size), nullptr);
    EXPECT_EQ(HeapAlloc(heap_, HEAP_ZERO_MEMORY, size), nullptr);
  }
}

TEST_P(Blocks, AreValidOnlyWhileLiveAndOnlyInTheirHeap) {
  const PrivateHeap other = make_heap();
  alignas(16) static char foreign[64];
  for (const size_t size : {size_t{0}, size_t{100}, size_t{70000}, 3 * kMiB}) {
    auto* block = static_cast<char*>(filled(size, 0));
    EXPECT_TRUE(HeapValidate(heap_, 0, block));
    EXPECT_TRUE(HeapValidate(heap_, 0, nullptr));
    EXPECT_FALSE(HeapValidate(other.get(), 0, block));
    EXPECT_FALSE(size != 0 && HeapValidate(heap_, 0, block + 32) != FALSE);
    HeapFree(heap_, 0, block);
    const BOOL valid = HeapValidate(heap_, 0, block);
    EXPECT_FALSE(valid) << size;
  }
  EXPECT_FALSE(HeapValidate(heap_, 0, foreign + 32));
}

TEST_P(Blocks, HaveNoUserValueUnlessAskedFor) {
  using GetInfo = BOOLEAN NTAPI(HANDLE, ULONG, void*, void**, ULONG*);
  using SetValue = BOOLEAN NTAPI(HANDLE, ULONG, void*, void*);
  constexpr ULONG kWithUserValue = 0x100;
  const auto get_info = find_function<GetInfo>(L"ntdll.dll", "RtlGetUserInfoHeap");
  const auto set_value = find_function<SetValue>(L"ntdll.dll", "RtlSetUserValueHeap");
  void* value = nullptr;
  ULONG flags = 1;

  void* plain = filled(40, 1);
  EXPECT_FALSE(set_value(heap_, 0, plain, &flags));
  EXPECT_TRUE(get_info(heap_, 0, plain, &value, &flags));
  EXPECT_EQ(flags, 0U);
  HeapFree(heap_, 0, plain);

  void* marked = HeapAlloc(heap_, kWithUserValue, 40);
  EXPECT_TRUE(set_value(heap_, 0, marked, &flags));
  EXPECT_TRUE(get_info(heap_, 0, marked, &value, &flags));
  EXPECT_EQ(value, &flags);
  HeapFree(heap_, 0, marked);
}

TEST_P(Blocks, CanBeProtectedAndProbedByTheProgram) {
  auto* block = static_cast<char*>(filled(3 * kMiB, 1));
  DWORD previous = 0;
  ASSERT_TRUE(VirtualProtect(block + kMiB, 1, PAGE_NOACCESS, &previous));
  EXPECT_TRUE(IsBadReadPtr(block + kMiB, 1));
  EXPECT_EQ(lstrlenA(block + kMiB), 0);
  ASSERT_TRUE(VirtualProtect(block + kMiB, 1, previous, &previous));
  HeapFree(heap_, 0, block);
  // Whatever the answer is, asking is no misuse.
  IsBadReadPtr(block, 3 * kMiB);
}

}  // namespace
}  // namespace secheap::test
