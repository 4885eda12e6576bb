// Misuse that only Windows has, or that must be caught by each route into the heap.
#include <io.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "hook/scenarios/scenario.h"
#include "support/late_terminator.h"
#include "support/paths.h"

namespace secheap::test {
namespace {

// Heaps are told apart by words, so that a case reads as its command line.
HANDLE heap_named(const std::string& name) {
  if (name == "process") return GetProcessHeap();
  if (name == "none") return nullptr;
  return HeapCreate(name == "executable" ? HEAP_CREATE_ENABLE_EXECUTE : 0, 0, name == "fixed" ? kMiB : 0);
}

LONG CALLBACK end_quietly(EXCEPTION_POINTERS* /*exception*/) { ExitProcess(0); }

SCENARIO(free_to) { HeapFree(heap_named(arguments.at(1)), 0, HeapAlloc(heap_named(arguments.at(0)), 0, 40)); }

SCENARIO(reallocate_in) {
  HeapReAlloc(heap_named(arguments.at(1)), 0, HeapAlloc(heap_named(arguments.at(0)), 0, 40), 400);
}

SCENARIO(free_foreign) {
  alignas(16) static char foreign[64];
  HeapFree(GetProcessHeap(), 0, arguments.at(0) == "static" ? foreign + 32 : reinterpret_cast<char*>(0x1000));
}

// The program's handler would end it quietly. Its record must not lie among the program's blocks.
SCENARIO(fault_with_own_handler) {
  const auto size_in_secure_heap = find_function<size_t(const void*)>(
      sizeof(void*) == 8 ? L"secheap64.dll" : L"secheap32.dll", "secheap_usable_size");
  const void* handler = AddVectoredExceptionHandler(TRUE, end_quietly);
  REQUIRE(handler != nullptr && size_in_secure_heap(handler) == 0);
  auto* block = static_cast<char*>(HeapAlloc(GetProcessHeap(), 0, 4 * kMiB));
  HeapFree(GetProcessHeap(), 0, block);
  *static_cast<volatile char*>(block) = 1;
}

SCENARIO(free_twice) {
  const std::string& route = arguments.at(0);
  HANDLE heap = heap_named(route == "executable" ? route : "process");
  if (route == "malloc" || route == "realloc") {
    void* volatile block = std::malloc(40);
    std::free(route == "malloc" ? block : std::realloc(block, 3 * kMiB));
    std::free(block);  // NOLINT(clang-analyzer-unix.Malloc)
    return;
  }
  void* block = HeapAlloc(heap, 0, 40);
  if (route == "moved") {
    HeapReAlloc(heap, 0, block, 3 * kMiB);
  } else if (route == "library" || route == "delayed") {
    const std::filesystem::path library = bin_dir() / "hook_library.dll";
    find_function<void(void*)>(library.c_str(),
                               route == "library" ? "free_block" : "free_block_delayed")(block);
  } else {
    HeapFree(heap, 0, block);
  }
  HeapFree(heap, 0, block);
}

SCENARIO(write_after_free) {
  auto* block = static_cast<volatile char*>(HeapAlloc(GetProcessHeap(), 0, std::stoul(arguments.at(0))));
  HeapFree(GetProcessHeap(), 0, const_cast<char*>(block));
  block[3] = 1;
}

// The heap is destroyed, and the process ends with no check at exit if "at-once" follows.
SCENARIO(write_after_free_and_destroy) {
  HANDLE heap = heap_named(arguments.at(0));
  auto* block = static_cast<volatile char*>(HeapAlloc(heap, 0, std::stoul(arguments.at(1))));
  HeapFree(heap, 0, const_cast<char*>(block));
  block[3] = 1;
  HeapDestroy(heap);
  if (arguments.back() == "at-once") TerminateProcess(GetCurrentProcess(), 0);
}

std::atomic<bool> is_freed = false;

DWORD WINAPI free_and_sleep(void* block) {
  is_freed = HeapFree(GetProcessHeap(), 0, block) != FALSE;
  return SleepEx(INFINITE, FALSE);
}

// idle|terminated: what becomes of the thread that has freed the block.
SCENARIO(write_after_anothers_free) {
  void* block = HeapAlloc(GetProcessHeap(), 0, 40);
  HANDLE thread = CreateThread(nullptr, 0, free_and_sleep, block, 0, nullptr);
  while (!is_freed) Sleep(1);
  if (arguments.at(0) == "terminated") REQUIRE(TerminateThread(thread, 0));
  static_cast<volatile char*>(block)[3] = 1;
}

// HOW FILE: standard error makes way for a data file, and then a block is freed twice.
SCENARIO(report_after_redirecting) {
  const std::string& how = arguments.at(0);
  const char* name = arguments.at(1).c_str();
  HANDLE error = GetStdHandle(STD_ERROR_HANDLE);
  const int saved = how == "restore" ? _dup(2) : -1;
  if (how == "close") CloseHandle(error);
  if (how == "move")
    DuplicateHandle(GetCurrentProcess(), error, nullptr, nullptr, 0, FALSE, DUPLICATE_CLOSE_SOURCE);
  if (how == "freopen" || how == "restore") {
    REQUIRE(std::freopen(name, "w", stderr));
    if (saved >= 0) REQUIRE(_dup2(saved, 2) == 0 && _close(saved) == 0);
  } else {
    HANDLE file = nullptr;
    do {
      file = CreateFileA(name, GENERIC_WRITE, FILE_SHARE_WRITE, nullptr, OPEN_ALWAYS, 0, nullptr);
      REQUIRE(file != INVALID_HANDLE_VALUE);
    } while (how != "set" && file < error);
    SetStdHandle(STD_ERROR_HANDLE, file);
  }
  free_twice({"heap"});
}

SCENARIO(validate_damage) {
  auto* block = static_cast<char*>(HeapAlloc(GetProcessHeap(), 0, 40));
  block[40] ^= 1;
  REQUIRE(!HeapValidate(GetProcessHeap(), 0, block) && !HeapValidate(GetProcessHeap(), 0, nullptr));
  block[40] ^= 1;
  REQUIRE(HeapValidate(GetProcessHeap(), 0, nullptr));
}

// Calls a copying function so that it touches `count` characters of each block, the string's end included.
template <class Char, size_t kCallSite>
void copy(const wchar_t* runtime, const std::string& name, size_t count, size_t to_size, size_t from_size) {
  auto* to = static_cast<Char*>(HeapAlloc(GetProcessHeap(), HEAP_ZERO_MEMORY, to_size * sizeof(Char)));
  auto* from = static_cast<Char*>(HeapAlloc(GetProcessHeap(), HEAP_ZERO_MEMORY, from_size * sizeof(Char)));
  std::fill_n(from, count - 1, Char{'x'});
  void* function = find_function<void>(runtime, name.c_str());
  if (function == nullptr) return;
  const auto call = [&](auto... values) {
    reinterpret_cast<void (*)(decltype(values)...)>(function)(values...);
  };
  const bool counted = name.find("mem") != std::string::npos || name[3] == 'n';
  const size_t room = count + 10;
  const LateTerminator end(from + count - 1, sizeof(Char));
  if (name == "memset") {
    call(to, int{'x'}, count);
  } else if (name.ends_with("_s")) {
    counted ? call(to, room, from, count) : call(to, room, from);
  } else {
    counted ? call(to, from, count) : call(to, from);
  }
  REQUIRE(to[0] == 'x');
}

// Audit mode reports once for each call site.
template <size_t... kSites>
auto copier(bool wide, size_t site, std::index_sequence<kSites...> /*all*/) {
  return (wide ? std::array{copy<wchar_t, kSites>...} : std::array{copy<char, kSites>...}).at(site);
}

// RUNTIME exact|write|read FUNCTION... Each function copies another length, which names it in the report.
SCENARIO(copies) {
  const std::wstring runtime(arguments.at(0).begin(), arguments.at(0).end());
  REQUIRE(LoadLibraryW(runtime.c_str()));
  for (size_t i = 2; i < arguments.size(); ++i) {
    const size_t count = 20 + i;
    const size_t to_size = count - (arguments[1] == "write" ? 1 : 0);
    const size_t from_size = count - (arguments[1] == "read" ? 1 : 0);
    copier(arguments[i][0] == 'w', i, std::make_index_sequence<25>())(runtime.c_str(), arguments[i], count,
                                                                      to_size, from_size);
  }
}

}  // namespace
}  // namespace secheap::test
