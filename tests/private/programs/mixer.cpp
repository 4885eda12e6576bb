// Mixes an allocator's own functions with the standard ones. The tests link this in several ways.
#include <dlfcn.h>
#include <malloc.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <new>

namespace {

void* (*own_allocate)(size_t, int);
void (*own_release)(void*, int);
size_t (*own_measure)(void*, int);

template <class Function>
void look_up(Function*& function, void* library, const char* name) {
  function = reinterpret_cast<Function*>(dlsym(library, name));
  if (function == nullptr) std::abort();
}

void give_back(void* block, size_t size) {
  if (own_measure(block, 0) < size) std::abort();
  own_release(std::memset(block, 1, own_measure(block, 0)), 0);
}

void mix_malloc(size_t size) {
  give_back(std::malloc(size), size);
  give_back(std::calloc(size, 2), 2 * size);
  give_back(strdup("text"), 5);
  give_back(std::realloc(own_allocate(size, 0), 3 * size), 3 * size);
  void* block = nullptr;
  if (posix_memalign(&block, 16, size) != 0) std::abort();
  give_back(block, size);
  block = own_allocate(size, 0);
  if (malloc_usable_size(block) < size) std::abort();
  std::free(block);
}

void mix_operators(size_t size) {
  give_back(operator new(size), size);
  give_back(operator new[](size, std::nothrow), size);
  operator delete(own_allocate(size, 0));
}

}  // namespace

// `words` are: all|operators ALLOCATE RELEASE MEASURE.
extern "C" void mix(void* library, char** words) {
  look_up(own_allocate, library, words[1]);
  look_up(own_release, library, words[2]);
  look_up(own_measure, library, words[3]);
  for (size_t size = 1; size < 3000000; size += size / 2 + 1) {
    if (std::strcmp(words[0], "all") == 0) mix_malloc(size);
    mix_operators(size);
  }
}
