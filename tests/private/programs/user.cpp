// Usage: family_user LIBRARY SCENARIO
//        family_user LIBRARY overflow|double-free ALLOCATE FREE
//        family_user LIBRARY obey: prints its pid, and then runs each scenario that it reads
// On Linux the library has been preloaded.
#include "user.h"

#include <iostream>

#ifdef _WIN32
#include <windows.h>
#else
#include <dlfcn.h>
#include <unistd.h>
#endif

namespace {

#ifdef _WIN32
HMODULE library;

void open_library(const char* path) { library = LoadLibraryA(path); }
void* look_up(const char* name) { return reinterpret_cast<void*>(GetProcAddress(library, name)); }
unsigned long process_id() { return GetCurrentProcessId(); }
#else
void* library;

void open_library(const char* path) { library = dlopen(path, RTLD_NOW | RTLD_NOLOAD); }
void* look_up(const char* name) { return dlsym(library, name); }
unsigned long process_id() { return static_cast<unsigned long>(getpid()); }
#endif

}  // namespace

void* function_named(const char* name) {
  void* function = look_up(name);
  if (function == nullptr) fail(name, 0);
  return function;
}

int main(int /*count*/, char** words) {
  open_library(words[1]);
  EXPECT(library != nullptr);
  Uses scenarios = firefox_scenarios();
  scenarios.merge(other_scenarios());
#ifdef _WIN32
  static const char* path = words[1];
  scenarios["reload"] = [] {
    FreeLibrary(library);
    open_library(path);
    EXPECT(!call<bool>("stand_in_owns", call("malloc", 40)));
  };
#endif
  const std::string wanted = words[2];
  if (wanted == "obey") {
    std::cout << process_id() << '\n' << std::flush;
    for (std::string line; std::getline(std::cin, line); std::cout << "0\n" << std::flush)
      scenarios.at(line)();
    return 0;
  }
  if (wanted == "overflow" || wanted == "double-free") {
    char* block = call(words[3], 40, 0);
    // An allocator may notice a block that is freed twice in a row.
    char* other = call(words[3], 40, 0);
    call(words[3], 40, 0);
    if (wanted == "overflow") block[40] = 'x';
    call<void>(words[4], block, 0);
    call<void>(words[4], other, 0);
    if (wanted == "double-free") call<void>(words[4], block, 0);
  } else {
    scenarios.at(wanted)();
  }
  std::cout << "done\n" << std::flush;
  if (wanted == "double-free") std::_Exit(0);
}
