// glibc's malloc interface: results, errno and alignment.
#include <malloc.h>

#include <cerrno>
#include <cstdio>
#include <vector>

#include "fixture.h"

namespace secheap::test {
namespace {

using Malloc = Preloaded;

constexpr size_t kImpossible[] = {SIZE_MAX,        SIZE_MAX - 1,        SIZE_MAX - 15,
                                  SIZE_MAX - 4096, SIZE_MAX - 3 * kMiB, size_t{PTRDIFF_MAX} + 1,
                                  PTRDIFF_MAX,     size_t{1} << 48};

template <typename Call>
testing::AssertionResult fails_with(int error, Call call) {
  errno = 0;
  const void* block = call();
  if (block == nullptr && errno == error) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "gave " << block << " with errno " << errno;
}

void use_and_free(void* block, size_t size, size_t alignment) {
  ASSERT_TRUE(is_aligned(block, alignment)) << block << ", " << size << " bytes, aligned to " << alignment;
  EXPECT_GE(malloc_usable_size(block), size);
  std::memset(block, 0xAB, malloc_usable_size(block));
  std::free(block);
}

TEST_F(Malloc, BlocksAreAlignedAndAllOfTheUsableSizeIsUsable) {
  for (size_t size = 0; size < 5000; ++size) use_and_free(std::malloc(size), size, 16);
  for (const size_t size : kSizes) use_and_free(std::malloc(size), size, 16);
}

// gperftools 185, z3 6890
TEST_F(Malloc, UsableSizeIsTheRequestedSize) {
  EXPECT_EQ(malloc_usable_size(nullptr), 0U);
  if (on_system_heap()) return;
  void* block = nullptr;
  for (const size_t size : kSizes) {
    block = std::realloc(block, size);
    EXPECT_EQ(malloc_usable_size(block), size);
  }
  std::free(block);
}

TEST_F(Malloc, SizeZeroGivesDistinctBlocks) {
  const std::vector<void*> blocks = {std::malloc(0),    std::malloc(0),           std::calloc(0, 8),
                                     std::calloc(8, 0), std::realloc(nullptr, 0), memalign(64, 0),
                                     valloc(0)};
  for (void* block : blocks) {
    EXPECT_NE(block, nullptr);
    EXPECT_EQ(std::count(blocks.begin(), blocks.end(), block), 1);
  }
  for (void* block : blocks) std::free(block);
}

TEST_F(Malloc, ImpossibleSizesFailWithEnomem) {
  for (const size_t size : kImpossible) {
    SCOPED_TRACE(size);
    EXPECT_TRUE(fails_with(ENOMEM, [&] { return std::malloc(size); }));
    EXPECT_TRUE(fails_with(ENOMEM, [&] { return std::calloc(1, size); }));
    EXPECT_TRUE(fails_with(ENOMEM, [&] { return std::realloc(nullptr, size); }));
    EXPECT_TRUE(fails_with(ENOMEM, [&] { return memalign(64, size); }));
    EXPECT_TRUE(fails_with(ENOMEM, [&] { return memalign(4 * kMiB, size); }));
    EXPECT_TRUE(fails_with(ENOMEM, [&] { return std::aligned_alloc(4096, size); }));
    EXPECT_TRUE(fails_with(ENOMEM, [&] { return valloc(size); }));
    EXPECT_TRUE(fails_with(ENOMEM, [&] { return pvalloc(size); }));
  }
}

TEST_F(Malloc, ProductsThatOverflowFailWithEnomem) {
  const size_t half = size_t{1} << 32;
  EXPECT_TRUE(fails_with(ENOMEM, [&] { return std::calloc(half, half); }));
  EXPECT_TRUE(fails_with(ENOMEM, [&] { return std::calloc(SIZE_MAX / 8 + 2, 8); }));
  EXPECT_TRUE(fails_with(ENOMEM, [&] { return reallocarray(nullptr, half, half); }));
  use_and_free(reallocarray(std::malloc(1), 30, 7), 210, 16);
}

TEST_F(Malloc, CallocZeroesDirtyMemory) {
  for (const size_t size : kSizes) {
    // Enough to push dirty blocks through the quarantine and back into use.
    for (size_t i = 0; i < std::min<size_t>(8 * kMiB / size + 3, 5000); ++i) {
      void* block = std::calloc(1, size);
      ASSERT_TRUE(holds_only(block, size, 0)) << size;
      std::free(std::memset(block, 0xFF, size));
    }
  }
}

TEST_F(Malloc, ReallocKeepsContentsBetweenAnySizes) {
  for (const size_t from : kSizes) {
    for (const size_t to : kSizes) {
      void* block = std::realloc(filled(from, 0x5A), to);
      ASSERT_TRUE(holds_only(block, std::min(from, to), 0x5A)) << from << " to " << to;
      use_and_free(block, to, 16);
    }
  }
}

TEST_F(Malloc, ReallocGrowsAndShrinksInSmallSteps) {
  std::string model;
  void* block = nullptr;
  while (model.size() < 3 * kMiB) {
    const size_t old_size = model.size();
    model.append(1 + old_size / 40, static_cast<char>(old_size));
    block = std::realloc(block, model.size());
    std::memset(static_cast<char*>(block) + old_size, model.back(), model.size() - old_size);
  }
  for (size_t size = model.size(); size > 0; size -= 1 + size / 40) {
    block = std::realloc(block, size);
    ASSERT_EQ(std::memcmp(block, model.data(), size), 0) << size;
  }
  EXPECT_EQ(std::realloc(block, 0), nullptr);
}

TEST_F(Malloc, AFailedReallocLeavesTheBlockWhole) {
  for (const size_t size : kSizes) {
    void* block = filled(size, 0x33);
    for (const size_t huge : kImpossible)
      EXPECT_TRUE(fails_with(ENOMEM, [&] { return std::realloc(block, huge); }));
    EXPECT_TRUE(holds_only(block, size, 0x33));
    use_and_free(block, size, 16);
  }
}

TEST_F(Malloc, FreeKeepsErrno) {
  for (const size_t size : kSizes) {
    std::vector<void*> blocks(std::min<size_t>(8 * kMiB / size + 3, 5000), nullptr);
    for (size_t i = 1; i < blocks.size(); ++i) blocks[i] = std::malloc(size);
    errno = EDOM;
    for (void* block : blocks) std::free(block);
    EXPECT_EQ(errno, EDOM) << size;
  }
}

TEST_F(Malloc, EveryAlignmentIsKept) {
  for (size_t alignment = sizeof(void*); alignment <= 16 * kMiB; alignment *= 2) {
    for (const size_t size : {size_t{0}, size_t{1}, size_t{100}, size_t{5000}, size_t{300000}, alignment}) {
      use_and_free(memalign(alignment, size), size, alignment);
      use_and_free(std::aligned_alloc(alignment, size), size, alignment);
      void* block = nullptr;
      ASSERT_EQ(posix_memalign(&block, alignment, size), 0);
      ASSERT_TRUE(is_aligned(block, alignment));
      block = std::realloc(std::memset(block, 0x77, size), size + 9000);
      EXPECT_TRUE(holds_only(block, size, 0x77));
      std::free(block);
    }
  }
}

TEST_F(Malloc, PosixMemalignReturnsItsErrorAndLeavesThePointer) {
  void* block = &block;
  for (const size_t alignment : {0, 1, 4, 12, 24, 4097})
    EXPECT_EQ(posix_memalign(&block, alignment, 8), EINVAL);
  for (const size_t size : kImpossible) EXPECT_EQ(posix_memalign(&block, 64, size), ENOMEM);
  EXPECT_EQ(posix_memalign(&block, size_t{1} << 62, 8), ENOMEM);
  EXPECT_EQ(block, &block);
}

TEST_F(Malloc, MemalignRoundsAnOddAlignmentUp) {
  for (const auto& [asked, given] : {std::pair<size_t, size_t>{0, 16}, {1, 16}, {24, 32}, {4097, 8192}}) {
    use_and_free(memalign(asked, 10), 10, given);
  }
  const size_t too_large = SIZE_MAX / 2 + 2;
  EXPECT_TRUE(fails_with(EINVAL, [&] { return memalign(too_large, 10); }));
}

TEST_F(Malloc, VallocAndPvallocGivePages) {
  const auto page = static_cast<size_t>(getpagesize());
  for (const size_t size : kSizes) {
    use_and_free(valloc(size), size, page);
    use_and_free(pvalloc(size), (size + page - 1) / page * page, page);
  }
}

TEST_F(Malloc, TuningAndStatisticsCallsWork) {
  void* block = filled(10 * kMiB, 1);
  const struct mallinfo2 wide = mallinfo2();
  const struct mallinfo narrow = mallinfo();
  EXPECT_GE(wide.uordblks + wide.hblkhd, 10 * kMiB);
  EXPECT_GE(static_cast<size_t>(narrow.uordblks) + narrow.hblkhd, 10 * kMiB);
  EXPECT_EQ(mallopt(M_ARENA_MAX, 2), 1);
  malloc_trim(0);
  EXPECT_TRUE(holds_only(block, 10 * kMiB, 1));
  std::free(block);

  char* xml = nullptr;
  size_t length = 0;
  FILE* stream = open_memstream(&xml, &length);
  EXPECT_EQ(malloc_info(0, stream), 0);
  std::fclose(stream);
  EXPECT_TRUE(std::string_view(xml).starts_with("<malloc"));
  std::free(xml);
}

// mimalloc 498: every route that allocates meets in one place.
TEST_F(Malloc, BlocksThatLibcAllocatesAreOrdinary) {
  char* formatted = nullptr;
  ASSERT_EQ(asprintf(&formatted, "%5000d", 7), 5000);
  size_t capacity = 1;
  auto* line = static_cast<char*>(std::malloc(capacity));
  FILE* stream = fmemopen(formatted, 5000, "r");
  EXPECT_EQ(getline(&line, &capacity, stream), 5000);
  std::fclose(stream);

  for (char* text :
       {formatted, line, strdup("text"), strndup("text", 2), realpath(".", nullptr), getcwd(nullptr, 0)}) {
    EXPECT_GT(malloc_usable_size(text), std::strlen(text));
    use_and_free(std::realloc(text, 70000), 70000, 16);
  }
}

// mimalloc 170: blocks of the system's heap can be sized, grown and freed.
TEST_F(Malloc, BlocksOfGlibcsOwnHeapStayUsable) {
  void* libc = dlopen("libc.so.6", RTLD_NOW | RTLD_NOLOAD);
  auto* system_malloc = reinterpret_cast<void* (*)(size_t)>(dlsym(libc, "malloc"));
  for (const size_t size : kSizes) {
    use_and_free(system_malloc(size), size, 16);
    void* block = std::realloc(std::memset(system_malloc(size), 0x11, size), 2 * size + 50);
    EXPECT_TRUE(holds_only(block, size, 0x11));
    use_and_free(block, 2 * size + 50, 16);
  }
}

// snmalloc 506
TEST_F(Malloc, SeveralBlocksOfEachPowerOfTwoAreUsable) {
  for (size_t size = 1; size <= 64 * kMiB; size *= 2) {
    std::vector<char*> blocks(5);
    for (char*& block : blocks) {
      block = static_cast<char*>(std::malloc(size));
      ASSERT_NE(block, nullptr);
      for (size_t offset = 0; offset < size; offset += 1 + size / 64) block[offset] = 1;
      block[size - 1] = static_cast<char>(&block - blocks.data());
    }
    for (char*& block : blocks) {
      EXPECT_EQ(block[size - 1], &block - blocks.data());
      std::free(block);
    }
  }
}

}  // namespace
}  // namespace secheap::test
