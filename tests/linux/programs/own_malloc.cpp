// A program that replaces just the four functions that glibc requires, and expects new to reach them.
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace {

alignas(16) char arena[1 << 22];
size_t used = 0;

bool in_arena(const void* block) { return block >= arena && block < arena + sizeof arena; }

}  // namespace

extern "C" {

void* malloc(size_t size) {
  void* block = arena + used;
  used += size / 16 * 16 + 16;
  return used <= sizeof arena / 2 ? block : nullptr;
}

void* calloc(size_t count, size_t size) { return malloc(count * size); }

void* realloc(void* block, size_t size) {
  void* moved = malloc(size);
  return block != nullptr && moved != nullptr ? std::memmove(moved, block, size) : moved;
}

void free(void* block) {
  if (block != nullptr && !in_arena(block)) std::abort();
}
}

int main() {
  void* from_new = operator new(100);
  char* from_libc = strdup("text");
  std::printf("%d %d\n", in_arena(from_new), in_arena(from_libc));
  operator delete(from_new);
  std::free(from_libc);
}
