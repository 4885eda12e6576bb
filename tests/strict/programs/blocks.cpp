// Uses and misuses of blocks under the strict profile, on both systems.
// NOLINTBEGIN(clang-analyzer-unix.Malloc,cert-msc32-c,cert-msc51-cpp)
#include <algorithm>
#include <cstdint>
#include <random>
#include <utility>
#include <vector>

#include "scenario.h"

namespace secheap::test {
namespace {

constexpr size_t kPage = 4096;

uintptr_t page_of(const char* byte) { return reinterpret_cast<uintptr_t>(byte) / kPage; }

char* freed_long_ago(size_t size, size_t later) {
  // The first addresses lie beside blocks that live for ever, whose records would keep this one's.
  for (size_t i = 0; i < later / 20; ++i) std::free(std::malloc(size));
  char* block = filled(size, 1);
  std::free(block);
  for (size_t i = 0; i < later; ++i) {
    void* other = std::malloc(size);
    require(other != nullptr && other != block);
    std::free(other);
  }
  return block;
}

void read_freed(size_t size, size_t later) { load(freed_long_ago(size, later) + size / 2); }
void write_freed(size_t size, size_t later) { store(freed_long_ago(size, later) + size - 1, 2); }
void free_twice(size_t size, size_t later) { std::free(freed_long_ago(size, later)); }

void copy_from_freed(size_t size, size_t later) {
  std::memcpy(filled(size, 0), freed_long_ago(size, later), size);
}

void read_moved(size_t size, size_t /*unused*/) {
  char* block = filled(size, 1);
  require(std::realloc(block, 4 * size + 2 * kPage) != block);
  load(block);
}

// Audit mode: the program finds what it left.
void use_freed_and_go_on(size_t size, size_t later) {
  char* block = freed_long_ago(size, 0);
  require(load(block + size / 2) == 1);
  store(block, 2);
  require(load(block) == 2);
  load(freed_long_ago(size, later));
}

std::vector<char*> many(size_t size, size_t count) {
  std::vector<char*> blocks(count);
  for (char*& block : blocks) block = filled(size, 1);
  return blocks;
}

// With `holes`, every other block has been freed, so the first closed page is a freed block's.
char* among_others(size_t size, size_t holes) {
  const std::vector<char*> blocks = many(size, 1000);
  for (size_t i = 1; holes != 0 && i < blocks.size(); i += 2) std::free(blocks[i]);
  return blocks[500];
}

void run_up(size_t size, size_t holes) {
  char* block = among_others(size, holes);
  for (size_t i = 0; i < size + 512 * kPage; ++i) store(block + i, 'x');
}

void run_down(size_t size, size_t holes) {
  char* block = among_others(size, holes);
  for (size_t i = 0; i < 512 * kPage; ++i) store(block - i, 'x');
}

void read_on(size_t size, size_t holes) {
  const char* block = among_others(size, holes);
  for (size_t i = 0; i < size + 512 * kPage; ++i) load(block + i);
}

// The block that overflows is never freed. The others may share its physical page, or lie on the next pages.
void overflow_and_free_others(size_t size, size_t length) {
  const std::vector<char*> blocks = many(size, 3000);
  char* culprit = *std::find_if(blocks.begin() + 1000, blocks.end(), [&](const char* block) {
    return page_of(block) == page_of(block + size + length);
  });
  for (size_t i = 0; i < length; ++i) store(culprit + size + i, 'x');
  for (char* block : blocks) {
    if (block != culprit) std::free(block);
  }
}

// No page is ever given to a second block, contents survive, and new blocks are clean.
void churn(size_t largest, size_t count) {
  std::minstd_rand random(1);
  std::vector<std::pair<char*, size_t>> live(500);
  std::vector<uintptr_t> pages;
  pages.reserve(count);
  for (size_t i = 0; i < count; ++i) {
    auto& [block, size] = live[random() % live.size()];
    const auto mark = static_cast<char>(size | 1);
    require(size == 0 || (block[0] == mark && std::memcmp(block, block + 1, size - 1) == 0));
    std::free(block);
    size = 1 + random() % (1 + (largest >> random() % 8));
    block = static_cast<char*>(std::calloc(size, 1));
    require(block[0] == 0 && std::memcmp(block, block + 1, size - 1) == 0);
    std::memset(block, static_cast<char>(size | 1), size);
    pages.push_back(page_of(block));
  }
  std::ranges::sort(pages);
  require(std::ranges::adjacent_find(pages) == pages.end());
}

// The commonest distance from one block to the next is rarer than 1 in 400.
void guess_distance(size_t size, size_t count) {
  std::vector<intptr_t> distances(count);
  intptr_t last = 0;
  for (intptr_t& distance : distances) {
    char* block = filled(size, 0);
    distance = reinterpret_cast<intptr_t>(block) - last;
    last += distance;
    std::free(block);
  }
  std::ranges::sort(distances);
  for (size_t i = count / 400; i < count; ++i) require(distances[i] != distances[i - count / 400]);
}

// Frees a block, goes on until something has run out, and reads the block. With `keep`, the new blocks
// stay at first, and then every other page is freed.
void outlast(size_t count, size_t keep) {
  const char* early = freed_long_ago(64, 0);
  std::vector<char*> blocks(keep != 0 ? count : 0);
  for (size_t i = 0; i < count; ++i) {
    char* block = filled(64, 1);
    require(page_of(block) != page_of(early));
    if (keep == 0) {
      std::free(block);
    } else {
      blocks[i] = block;
    }
  }
  for (const size_t parity : {0, 1}) {
    for (char*& block : blocks) {
      if (page_of(block) % 2 == parity) std::free(std::exchange(block, nullptr));
    }
    for (size_t i = 0; i < 1000; ++i) require(page_of(filled(1000, 1)) != page_of(early));
  }
  std::free(filled(size_t{64} << 20, 1));
  load(early);
}

void ask_too_much(size_t /*unused*/, size_t /*unused*/) {
  for (size_t size = SIZE_MAX; size > SIZE_MAX >> 18; size /= 2) require(std::malloc(size) == nullptr);
  load(freed_long_ago(64, 0));
}

}  // namespace
}  // namespace secheap::test

int main(int argc, char** argv) {
  using namespace secheap::test;  // NOLINT(google-build-using-namespace)
  return run_scenario(argc, argv,
                      {{"read", read_freed},
                       {"write", write_freed},
                       {"copy", copy_from_freed},
                       {"free-twice", free_twice},
                       {"read-moved", read_moved},
                       {"go-on", use_freed_and_go_on},
                       {"run-up", run_up},
                       {"run-down", run_down},
                       {"read-on", read_on},
                       {"neighbours", overflow_and_free_others},
                       {"churn", churn},
                       {"guess", guess_distance},
                       {"outlast", outlast},
                       {"too-much", ask_too_much}});
}
// NOLINTEND(clang-analyzer-unix.Malloc,cert-msc32-c,cert-msc51-cpp)
