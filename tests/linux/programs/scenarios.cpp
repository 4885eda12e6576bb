// Usage: linux_scenarios SCENARIO [LIBRARY]. Prints "done" if the scenario ran to its end.
#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <new>
#include <string_view>
#include <thread>
#include <vector>

namespace {

template <typename Function>
Function* find(void* library, const char* name) {
  void* symbol = dlsym(library, name);
  if (symbol == nullptr) std::abort();
  return reinterpret_cast<Function*>(symbol);
}

void use_every_kind_of_block() {
  for (size_t size = 1; size < (8 << 20); size += 1 + size / 4) {
    std::vector<void*> blocks(size < 5000 ? 200 : 2);
    for (void*& block : blocks) block = std::memset(std::malloc(size), 1, size);
    for (void* block : blocks) std::free(std::realloc(block, size + 20));
  }
}

void ordinary(const char* /*library*/) {
  if (find<int()>(RTLD_DEFAULT, "secheap_is_active")() != 1) std::abort();
  std::jthread(use_every_kind_of_block).join();
  if (fork() == 0) _exit(std::malloc(100) == nullptr);
  int status = 0;
  if (wait(&status) < 0 || status != 0) std::abort();
}

void gigabyte(const char* /*library*/) {
  std::vector<std::jthread> threads(8);
  for (std::jthread& thread : threads) thread = std::jthread([] { std::free(std::malloc(100)); });
  for (int i = 0; i < 10; ++i) {
    if (std::malloc(100 << 20) == nullptr) std::abort();
  }
}

void deep_bound(const char* library) {
  void* plugin = dlopen(library, RTLD_NOW | RTLD_DEEPBIND);
  for (const size_t size : {10, 5000, 1000000}) {
    std::free(std::realloc(find<void*(size_t)>(plugin, "plugin_allocate")(size), 2 * size));
    find<void(void*)>(plugin, "plugin_release")(std::malloc(size));
  }
  find<void()>(plugin, "plugin_use_libc")();
}

// The thread ends after the library that it allocated from was closed.
void unloaded(const char* library) {
  std::jthread([library] {
    void* secheap = dlopen(library, RTLD_NOW);
    find<void(void*)>(secheap, "secheap_free")(find<void*(size_t)>(secheap, "secheap_malloc")(100));
    dlclose(secheap);
  }).join();
}

void wrong_size(const char* /*library*/) { operator delete(operator new(100), 24); }

void wrong_family(const char* /*library*/) {
  void* (*volatile allocate)(size_t) = operator new[];
  std::free(allocate(100));
}

constexpr std::pair<std::string_view, void (*)(const char*)> kScenarios[] = {
    {"ordinary", ordinary}, {"gigabyte", gigabyte},     {"deep-bound", deep_bound},
    {"unloaded", unloaded}, {"wrong-size", wrong_size}, {"wrong-family", wrong_family}};

}  // namespace

int main(int argc, char** argv) {
  for (const auto& [name, run] : kScenarios) {
    if (argc < 2 || name != argv[1]) continue;
    run(argv[2]);
    std::puts("done");
    return 0;
  }
  return 2;
}
