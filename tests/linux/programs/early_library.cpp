// Another preloaded library, which allocates before main and from inside calls that a heap may make.
#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <initializer_list>

namespace {

void allocate() {
  for (const size_t size : {24, 5000, 300000}) std::free(std::calloc(1, size));
}

template <typename Function>
Function* allocate_and_find(const char* name) {
  allocate();
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

void* kept = nullptr;

[[gnu::constructor]] void start() {
  kept = std::malloc(100);
  pthread_atfork(allocate, allocate, allocate);
  std::puts("library started");
  std::fflush(stdout);
}

[[gnu::destructor]] void stop() { std::free(std::realloc(kept, 1000)); }

}  // namespace

extern "C" {

void* mmap(void* address, size_t size, int protection, int flags, int file, off_t offset) {
  return allocate_and_find<void*(void*, size_t, int, int, int, off_t)>("mmap")(address, size, protection,
                                                                               flags, file, offset);
}

long sysconf(int name) { return allocate_and_find<long(int)>("sysconf")(name); }

char* getenv(const char* name) { return allocate_and_find<char*(const char*)>("getenv")(name); }

char* secure_getenv(const char* name) { return allocate_and_find<char*(const char*)>("secure_getenv")(name); }
}
