// Threads that allocate, resize, copy, exchange and free blocks, and come and go. A correct program like this
// one must get no report. Usage: core_stress OPERATIONS THREADS [SEED]
#include <atomic>
#include <cstdio>
#include <random>
#include <thread>
#include <utility>
#include <vector>

#include "../start.h"
#include "config/active.h"
#include "heap/front/bounds.h"
#include "heap/front/heap.h"
#include "report/status.h"

#ifdef SECHEAP_THREAD_SANITIZER
#include <sanitizer/common_interface_defs.h>

#include "os/linux/pause.h"
#endif

namespace secheap::test {
namespace {

constexpr size_t kMostOperationsInALife = 500'000;

// Blocks change hands here, so that neighbours belong to different threads.
std::atomic<char*> exchange[1024];

[[noreturn]] void fail(const char* what) {
  std::fprintf(stderr, "stress: %s\n", what);
  std::abort();
}

// A block's ends hold a byte that follows from its size, and so any thread can check it.
char mark_for(size_t size) { return static_cast<char>(size % 251 + 1); }

char* marked(void* address, size_t size) {
  if (address == nullptr) fail("out of memory");
  auto* block = static_cast<char*>(address);
  heap::check_write(block, size);
  std::memset(block, mark_for(size), smaller<size_t>(size, 256));
  block[size - 1] = mark_for(size);
  return block;
}

size_t checked_size(const char* block) {
  const size_t size = heap::size_of(block);
  heap::check_read(block, size);
  if (size == 0 || block[0] != mark_for(size) || block[size - 1] != mark_for(size)) fail("a block changed");
  return size;
}

void discard(char* block) {
  if (block == nullptr) return;
  checked_size(block);
  heap::deallocate(block, 0);
}

size_t size_from(uint32_t bits) {
  const size_t most = bits % 16384 == 0  ? 3 * kMiB
                      : bits % 1024 == 0 ? 400 * kKiB
                      : bits % 128 == 0  ? 64 * kKiB
                      : bits % 8 == 0    ? 2 * kKiB
                                         : 96;
  return 1 + (bits >> 10) % most;
}

char* fresh(size_t size, uint32_t bits) {
  if (bits % 64 == 0) return marked(heap::allocate_aligned(size, size_t{32} << bits / 64 % 9, 0), size);
  if (bits % 4 != 0) return marked(heap::allocate(size, 0), size);
  auto* block = static_cast<char*>(heap::allocate_zeroed(size, 0));
  if (block != nullptr && (block[0] | block[size / 2] | block[size - 1]) != 0) fail("a block was not zeroed");
  return marked(block, size);
}

char* resized(char* block, size_t size, bool in_place) {
  const size_t old_size = checked_size(block);
  if (in_place) return heap::resize_in_place(block, size, 0) ? marked(block, size) : block;
  auto* moved = static_cast<char*>(heap::reallocate(block, size, 0));
  if (moved != nullptr && moved[0] != mark_for(old_size)) fail("realloc lost the contents");
  return marked(moved, size);
}

// Each operation is one call that allocates, resizes or frees.
void live(uint64_t operations, uint64_t seed) {
  std::mt19937_64 random(seed);
  // Some lives hold many blocks, so that bags fill, drain and change their class.
  std::vector<char*> own(size_t{16} << random() % 12);
  for (uint64_t done = 0; done < operations; ++done) {
    const uint64_t bits = random();
    char*& block = own[bits % own.size()];
    const auto choice = static_cast<uint16_t>(bits >> 16);
    const size_t size = size_from(static_cast<uint32_t>(bits >> 32));
    if (block == nullptr) {
      block = fresh(size, choice);
    } else if (choice % 8 == 0) {
      block = resized(block, size, choice % 32 == 0);
    } else {
      if (choice % 2 == 0) block = exchange[choice / 8 % std::size(exchange)].exchange(block);
      discard(std::exchange(block, nullptr));
    }
  }
  if (random() % 8 == 0) heap::trim();
  // A thread's last frees may come after it has given its buffers back.
  for (size_t i = 0; i < own.size(); ++i) {
    if (i == own.size() - 8) runtime::end_thread();
    discard(own[i]);
  }
#ifdef SECHEAP_THREAD_SANITIZER
  ++os::ended_threads;
#endif
}

uint64_t sweep_count() {
  return pointer_to<const Record>(address_of(&counters(0)) - offsetof(Record, shards))->sweeps.get();
}

}  // namespace
}  // namespace secheap::test

int main(int argc, char** argv) {
  using namespace secheap;
  using namespace secheap::test;
  if (argc < 3) fail("usage: core_stress OPERATIONS THREADS [SEED]");
  const uint64_t total = std::stoull(argv[1]);
  std::vector<std::thread> lanes(std::stoul(argv[2]));
  const uint64_t seed = argc > 3 ? std::stoull(argv[3]) : 1;
#ifdef SECHEAP_THREAD_SANITIZER
  // The sanitizer starts a thread of its own with the first other one. That thread would never stop for a
  // sweep, and this call ends it.
  std::thread([] {}).join();
  __sanitizer_sandbox_on_notify(nullptr);
#endif
  start_core();

  const uint64_t life = smaller<uint64_t>(total / lanes.size() / 4 + 1, kMostOperationsInALife);
  std::atomic<uint64_t> lives{0};
  for (std::thread& lane : lanes) {
    lane = std::thread([&] {
      for (uint64_t number = lives++; number * life < total; number = lives++)
        std::thread(live, life, seed << 32 | number).join();
    });
  }
  for (std::thread& lane : lanes) lane.join();
  if (active_options().pointer_sweep != 0 && sweep_count() == 0) fail("no sweep succeeded");
  heap::verify_heap();
  for (std::atomic<char*>& block : exchange) discard(block);
  heap::verify_heap();
  runtime::end_process();
  if (heap::next_block(0, nullptr).state == BlockState::kLive) fail("a freed block is still live");
  if (violation_count() != 0) fail("a correct program got a report");
}
