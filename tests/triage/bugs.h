// The bugs that the host and its plugin each have a copy of. Each returns the block that it has spoilt.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>

#ifdef _WIN32
#include <windows.h>
#endif

// NOLINTBEGIN(clang-analyzer-*, cert-dcl59-cpp)
namespace {

char* make(size_t size) { return static_cast<char*>(std::memset(std::malloc(size), 'x', size)); }

char* freed(size_t size) {
  char* volatile block = make(size);
  std::free(block);
  return block;
}

char* overrun(size_t size, size_t excess) {
  char* block = make(size);
  for (size_t at = size; at < size + excess; ++at) static_cast<volatile char*>(block)[at] = 'A';
  return block;
}

char* then_free(char* block) {
  char* volatile kept = block;
  std::free(block);
  return kept;
}

char* fill(char* block, size_t size) { return static_cast<char*>(std::memset(block, 'A', size)); }

char* poke(char* block) {
  static_cast<volatile char*>(block)[0] = 'A';
  return block;
}

void show(const char* byte) { std::printf("read %d\n", *static_cast<const volatile char*>(byte)); }

// Frees the blocks around one that has overflowed.
char* among_neighbours(size_t size) {
  static char* blocks[3000];
  for (char*& block : blocks) block = &block == &blocks[1500] ? overrun(size, 1) : make(size);
  for (char*& block : blocks) {
    if (&block != &blocks[1500]) std::free(block);
  }
  return blocks[1500];
}

struct Listener {
  Listener() = default;
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  virtual ~Listener() { delete next; }
  Listener* next = nullptr;
  char letter = 'x';
};

// Both listeners are gone, and they come from different sites.
void follow_deleted() {
  auto* volatile first = new Listener;
  first->next = new Listener;
  delete first;
  show(&first->next->letter);
}

// With no size the C runtime allocates the block. Otherwise, on Windows, no runtime takes part.
void read_other_freed(size_t size) {
#ifdef _WIN32
  char* volatile block = size == 0 ? _strdup("x") : nullptr;
  if (size != 0) {
    block = static_cast<char*>(std::memset(HeapAlloc(GetProcessHeap(), 0, size), 'x', size));
    HeapFree(GetProcessHeap(), 0, block);
    return show(block);
  }
#else
  char* volatile block = size == 0 ? strdup("x") : nullptr;
#endif
  if (size != 0) block = static_cast<char*>(std::memset(std::calloc(1, size), 'x', size));
  std::free(block);
  show(block);
}

// These take the address of a block that another module has made.
void use_foreign(std::string_view how, char* block) {
  char copy[200] = {};
  if (how == "free-and-read") block = then_free(block);
  if (how == "read" || how == "free-and-read") show(block);
  if (how == "copy-from") show(static_cast<char*>(std::memcpy(copy, block, 8)));
  if (how == "write") poke(block);
}

// A long overflow must not reach the loader's own blocks, which hold the modules' names.
size_t far_from_the_loader(size_t size) {
  for (int count = 0; count < 10000 && size < 1000; ++count) make(size);
  return size;
}

char* copy_then_more(size_t size) {
  char* block = fill(make(far_from_the_loader(size)), size + 1);
  for (size_t at = size; at < size + 1000; ++at) static_cast<volatile char*>(block)[at] = 'A';
  return block;
}

void read_after_more_frees(size_t frees) {
  const char* block = freed(46);
  for (size_t count = 0; count < frees; ++count) freed(46);
  show(block);
}

char* commit(std::string_view bug, size_t size) {
  if (bug == "overflow") return then_free(overrun(size, 1));
  if (bug == "other-overflow") return then_free(overrun(size, 1));
  if (bug == "long-overflow") return then_free(overrun(far_from_the_loader(size), size < 1000 ? 3000 : 9000));
  if (bug == "crowded-overflow") return then_free(among_neighbours(size));
  if (bug == "kept-overflow") return among_neighbours(size);
  if (bug == "copy") return then_free(fill(make(size), size + 1));
  if (bug == "long-copy") return then_free(fill(make(size), size + 5000));
  if (bug == "copy-then-more") return then_free(copy_then_more(size));
  if (bug == "double-free") return then_free(freed(size));
  if (bug == "write-freed") return poke(freed(size));
  if (bug == "other-write-freed") return poke(freed(size));
  if (bug == "copy-to-freed") return fill(freed(size), 8);
  if (bug == "read-past") show(make(size) + (size + 15) / 16 * 16);
  if (bug == "write-past") poke(make(size) + (size + 15) / 16 * 16);
  if (bug == "underflow") then_free(poke(make(size) - 1) + 1);
  if (bug == "read-moved") {
    char* volatile block = make(size);
    char* moved = static_cast<char*>(std::realloc(block, 2 * size + 5000));
    show(block);
    return moved;
  }
  if (bug == "read-late") read_after_more_frees(size);
  if (bug == "make") return make(size);
  if (bug == "free") return freed(size);
  if (bug == "follow-deleted") follow_deleted();
  if (bug == "read-other-freed") read_other_freed(size);
  if (bug == "far-overflow") return then_free(overrun(size, 250));
  if (bug == "far-copy") return then_free(fill(make(size), size + 250));
  if (bug == "grown-overflow")
    return then_free(fill(static_cast<char*>(std::realloc(make(size), size + 100)), size + 350));
  use_foreign(bug, reinterpret_cast<char*>(size));  // NOLINT(performance-no-int-to-ptr)
  if (bug == "inner-free") then_free(make(size) + 16);
  if (bug == "read-freed") show(freed(size));
  if (bug == "over-read") {
    static char copy[8192];
    std::memcpy(copy, make(16), 16 + size);
  }
  return nullptr;
}

}  // namespace
// NOLINTEND(clang-analyzer-*, cert-dcl59-cpp)
