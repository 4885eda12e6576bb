// Usage: host PLUGIN STEP... Each STEP is three words: `own`, `plugin` or another verb below; a bug or a
// number; a size.
#include <string>
#include <vector>

#include "bugs.h"

#ifdef _WIN32
#include <windows.h>
#else
#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>
#endif

namespace {

using Commit = char* (*)(const char* bug, size_t size);

#ifdef _WIN32
void* load(const char* path) { return LoadLibraryA(path); }
void* find(void* plugin) {
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(plugin), "commit_in_plugin"));
}
void unload(void* plugin) { FreeLibrary(static_cast<HMODULE>(plugin)); }
// The C runtime asks for one byte instead.
void* empty_block() { return HeapAlloc(GetProcessHeap(), 0, 0); }
void free_empty_block(void* block) { HeapFree(GetProcessHeap(), 0, block); }
void end_abruptly() { TerminateProcess(GetCurrentProcess(), 0); }
void go_on_in_child() {}
#else
void* load(const char* path) { return dlopen(path, RTLD_NOW); }
void* find(void* plugin) { return dlsym(plugin, "commit_in_plugin"); }
void unload(void* plugin) { dlclose(plugin); }
void* empty_block() { return std::malloc(0); }  // NOLINT(clang-analyzer-optin.portability.UnixAPI)
void free_empty_block(void* block) { std::free(block); }
void end_abruptly() { _exit(0); }
void go_on_in_child() {
  if (fork() == 0) return;
  wait(nullptr);
  std::exit(0);
}
#endif

// The address is inverted, so that it is not a sweep that keeps the block out of use.
void churn(uintptr_t inverted, size_t size, size_t rounds) {
  std::vector<char*> blocks(size > 50000 ? 8 : 500);
  for (size_t round = 0; round < rounds; ++round) {
    char*& block = blocks[round % blocks.size()];
    std::free(block);
    block = static_cast<char*>(std::calloc(1, size));
    if (~reinterpret_cast<uintptr_t>(block) - inverted < size) std::puts("reused");
    if (block[0] != 0 || block[size - 1] != 0) std::puts("dirty");
  }
  for (char* block : blocks) std::free(block);
}

void use_empty_blocks(std::string_view how) {
  std::vector<void*> blocks(1500);
  for (void*& block : blocks) block = empty_block();
  auto* chosen = static_cast<volatile char*>(blocks[700]);
  if (how == "read") std::printf("read %d\n", *chosen);
  if (how == "write") *chosen = 0;
  if (how == "free-twice") free_empty_block(blocks[700]);
  for (void* block : blocks) free_empty_block(block);
}

void take_stateless_step(std::string_view verb, const char* what, size_t size) {
  for (size_t made = 0; verb == "hoard" && made < size; ++made) make(24);
  if (verb == "empty") use_empty_blocks(what);
  if (verb == "remove") std::remove(what);
  if (verb == "fork") go_on_in_child();
  if (verb == "quit") end_abruptly();
}

}  // namespace

int main(int count, char** words) {
  std::setvbuf(stdout, nullptr, _IONBF, 0);
  void* plugin = load(words[1]);
  if (plugin == nullptr) return 100;
  uintptr_t inverted = 0;
  size_t times = 1;
  for (int at = 2; at + 2 < count; at += 3) {
    const std::string_view verb = words[at];
    const char* what = words[at + 1];
    const size_t size = std::stoul(words[at + 2]);
    for (size_t time = 0; time < times && (verb == "own" || verb == "plugin"); ++time) {
      inverted = ~reinterpret_cast<uintptr_t>(
          verb == "own" ? commit(what, size) : reinterpret_cast<Commit>(find(plugin))(what, size));
    }
    if (verb.starts_with("lend") || verb == "borrow") {
      const auto in_plugin = reinterpret_cast<Commit>(find(plugin));
      char* block = verb == "borrow" ? in_plugin("make", size) : make(size);
      if (verb != "lend") block = then_free(block);
      in_plugin(what, reinterpret_cast<size_t>(block));
    }
    if (verb == "times") times = size;
    if (verb == "churn") churn(inverted, size, std::stoul(what));
    if (verb == "unload") unload(plugin);
    if (verb == "load") plugin = load(what);
    take_stateless_step(verb, what, size);
  }
  std::puts("done");
  return 0;
}
