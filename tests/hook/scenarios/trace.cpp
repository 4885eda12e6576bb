// Seeded random heap calls. The trace holds only what Microsoft documents, and the last error, so it must be
// the same with the hook and without.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <random>
#include <utility>

#include "hook/scenarios/scenario.h"

namespace secheap::test {
namespace {

constexpr DWORD kUntouched = 12345;
constexpr size_t kImpossible = SIZE_MAX / 2 - kMiB;

// Wine's low-fragmentation heap, which came after 8.0, leaves its blocks out of a walk, and misstates the
// size of one that has shrunk by a few bytes.
bool has_wines_lfh() {
  const auto version = find_function<const char*()>(L"ntdll.dll", "wine_get_version");
  return version != nullptr && std::strtod(version(), nullptr) > 8;
}

class Tracer {
 public:
  explicit Tracer(unsigned seed) : random_(seed) {
    for (size_t i = 1; i < std::size(heaps_); ++i) renew(heaps_[i]);
    heaps_[0].handle = GetProcessHeap();
  }

  void step() {
    Heap& heap = heaps_[pick(std::size(heaps_))];
    const size_t choice = pick(1000);
    SetLastError(kUntouched);
    if (choice < 400 || heap.blocks.empty()) return allocate(heap);
    std::swap(heap.blocks[pick(heap.blocks.size())], heap.blocks.back());
    if (choice < 600) return reallocate(heap);
    if (choice < 680) return resize_in_place(heap);
    if (choice < 980) return release(heap);
    if (choice < 995) return survey(heap);
    if (&heap != heaps_) renew(heap);
  }

 private:
  struct Block {
    void* start;
    size_t size;
  };
  struct Heap {
    HANDLE handle = nullptr;
    std::vector<Block> blocks;
  };

  size_t pick(size_t count) { return random_() % count; }
  DWORD pick_flags() { return pick(2) == 0 ? 0 : HEAP_ZERO_MEMORY; }

  size_t pick_size() {
    const size_t kind = pick(100);
    if (kind == 0) return kImpossible;
    return pick(size_t{1} << pick(kind < 95 ? 13 : 22));
  }

  size_t new_size(const Block& block, size_t wanted) const {
    return has_wines_lfh_ && block.size - wanted < 16 ? block.size : wanted;
  }

  static unsigned hash(const Block& block, size_t size) {
    unsigned sum = 0;
    const size_t stride = size / 512 + 1;
    for (size_t end = size; end > 0; end -= std::min(end, stride)) {
      sum = sum * 31 + static_cast<const unsigned char*>(block.start)[end - 1];
    }
    return sum;
  }

  // Prints a block of which `known` bytes are defined, and fills it anew.
  void show(const char* call, const Heap& heap, const Block& block, size_t known) {
    const size_t size = HeapSize(heap.handle, 0, block.start);
    const BOOL valid = HeapValidate(heap.handle, 0, block.start);
    std::printf("%s size %zu valid %d error %lu bytes %x\n", call, size, valid, GetLastError(),
                hash(block, known));
    std::memset(block.start, static_cast<int>(pick(255) + 1), block.size);
  }

  void allocate(Heap& heap) {
    const DWORD flags = pick_flags();
    const size_t size = pick_size();
    const Block block{HeapAlloc(heap.handle, flags, size), size};
    if (block.start == nullptr) {
      std::printf("allocate %zu failed, error %lu\n", size, GetLastError());
      return;
    }
    show("allocate", heap, block, flags != 0 ? size : 0);
    heap.blocks.push_back(block);
  }

  void reallocate(Heap& heap) {
    Block& block = heap.blocks.back();
    const DWORD flags = pick_flags();
    const size_t size = new_size(block, pick_size());
    void* moved = HeapReAlloc(heap.handle, flags, block.start, size);
    if (moved == nullptr) return show("reallocate failed", heap, block, block.size);
    const size_t known = flags != 0 ? size : std::min(size, block.size);
    block = {moved, size};
    show("reallocate", heap, block, known);
  }

  // Whether there is room is the heap's own affair, so a refusal is followed by an ordinary call.
  void resize_in_place(Heap& heap) {
    Block& block = heap.blocks.back();
    const size_t size = new_size(block, pick(2 * block.size + 1) % (4 * kMiB));
    void* result = HeapReAlloc(heap.handle, HEAP_REALLOC_IN_PLACE_ONLY | HEAP_ZERO_MEMORY, block.start, size);
    REQUIRE(result == block.start || result == nullptr);
    if (result == nullptr) {
      REQUIRE(GetLastError() == ERROR_NOT_ENOUGH_MEMORY &&
              HeapSize(heap.handle, 0, block.start) == block.size);
      SetLastError(kUntouched);
      result = HeapReAlloc(heap.handle, HEAP_ZERO_MEMORY, block.start, size);
    }
    block = {result, size};
    show("resize", heap, block, size);
  }

  static void release(Heap& heap) {
    const Block block = heap.blocks.back();
    const unsigned bytes = hash(block, block.size);
    const BOOL freed = HeapFree(heap.handle, 0, block.start);
    std::printf("free %d error %lu bytes %x\n", freed, GetLastError(), bytes);
    heap.blocks.pop_back();
  }

  void survey(const Heap& heap) {
    const BOOL valid = HeapValidate(heap.handle, 0, nullptr);
    const BOOL locked = HeapLock(heap.handle);
    size_t found = 0;
    for (PROCESS_HEAP_ENTRY entry{}; HeapWalk(heap.handle, &entry) != FALSE;) {
      if ((entry.wFlags & PROCESS_HEAP_ENTRY_BUSY) == 0) continue;
      found += std::ranges::count_if(heap.blocks, [&](const Block& block) {
        return block.start == entry.lpData && block.size == entry.cbData;
      });
    }
    const DWORD error = GetLastError();
    const BOOL unlocked = HeapUnlock(heap.handle);
    if (has_wines_lfh_) {
      REQUIRE(std::cmp_greater_equal(found, std::ranges::count_if(heap.blocks, is_secure, &Block::start)));
      found = 0;
    }
    if (pick(4) == 0) HeapCompact(heap.handle, 0);
    std::printf("walk %zu of %zu error %lu valid %d lock %d %d\n", found, heap.blocks.size(), error, valid,
                locked, unlocked);
  }

  void renew(Heap& heap) {
    constexpr DWORD kKinds[] = {0, 0, HEAP_NO_SERIALIZE, HEAP_CREATE_ENABLE_EXECUTE};
    if (heap.handle != nullptr) {
      const BOOL destroyed = HeapDestroy(heap.handle);
      std::printf("destroy %d error %lu\n", destroyed, GetLastError());
    }
    heap = {HeapCreate(kKinds[pick(std::size(kKinds))], 0, 0), {}};
  }

  const bool has_wines_lfh_ = has_wines_lfh();
  std::mt19937 random_;
  Heap heaps_[4];
};

SCENARIO(trace) {
  static char buffer[64 * kKiB];
  std::setvbuf(stdout, buffer, _IOFBF, sizeof buffer);
  for (const std::string& seed : arguments) {
    Tracer tracer(std::stoul(seed));
    for (int step = 0; step < 2500; ++step) tracer.step();
  }
}

}  // namespace
}  // namespace secheap::test
