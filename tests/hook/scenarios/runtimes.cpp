// The copying functions of one C runtime, and the functions that share their code.
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <numeric>
#include <span>

#include "hook/scenarios/scenario.h"
#include "support/paths.h"

namespace secheap::test {
namespace {

template <class... Values>
void* call(void* function, Values... values) {
  return reinterpret_cast<void* (*)(Values...)>(function)(values...);
}

void* find(HMODULE runtime, const std::string& name) {
  return reinterpret_cast<void*>(GetProcAddress(runtime, name.c_str()));
}

// Around each size at which a runtime is likely to change its method.
std::vector<size_t> lengths() {
  std::vector<size_t> all(70);
  std::iota(all.begin(), all.end(), 0);
  all.insert(all.end(), {127, 128, 129, 255, 256, 257, 1023, 2049, 8193});
  return all;
}

// Both strings end with their blocks, at each alignment.
template <class Char>
void try_string_function(void* function, const std::string& name) {
  const bool appends = name.find("cat") != std::string::npos;
  const bool is_counted = name.find("ncpy") != std::string::npos || name.find("ncat") != std::string::npos;
  for (const size_t length : lengths()) {
    for (size_t shift = 0; shift < 9; ++shift) {
      const size_t kept = appends ? shift + length % 3 : 0;
      const size_t room = kept + length + 1;
      std::vector<Char> to(shift + room, 'a');
      std::vector<Char> from(length % 5 + length + 1, 'b');
      from.back() = to[shift + kept] = 0;
      Char* const start = &to[shift];
      const Char* const source = &from[length % 5];
      if (name.ends_with("_s")) {
        const void* result =
            is_counted ? call(function, start, room, source, length) : call(function, start, room, source);
        REQUIRE(static_cast<int>(reinterpret_cast<uintptr_t>(result)) == 0);
      } else {
        REQUIRE((is_counted ? call(function, start, source, length + 1) : call(function, start, source)) ==
                start);
      }
      using Text = std::basic_string<Char>;
      REQUIRE(Text(to.data()) == Text(shift + kept, 'a') + Text(length, 'b'));
    }
  }
}

// The ranges overlap in both directions. Microsoft's memcpy allows that too, and programs rely on it.
void try_move(void* function, const std::string& name) {
  const size_t width = name[0] == 'w' ? sizeof(wchar_t) : 1;
  const bool may_overlap = name.find("cpy_s") == std::string::npos;
  for (const size_t length : lengths()) {
    const size_t size = length * width;
    for (const size_t gap : {may_overlap ? width : size, may_overlap ? 18 : size, size}) {
      for (const bool upwards : {false, true}) {
        std::vector<unsigned char> bytes(size + gap + 1);
        std::iota(bytes.begin(), bytes.end(), 0);
        const std::vector before = bytes;
        const size_t to = upwards ? gap : 0;
        const size_t from = gap - to;
        name.ends_with("_s") ? call(function, &bytes[to], length, &bytes[from], length)
                             : call(function, &bytes[to], &bytes[from], length);
        for (size_t i = 0; i < bytes.size(); ++i)
          REQUIRE(bytes[i] == before[i - to < size ? i - to + from : i]);
      }
    }
  }
}

void try_fill(void* function) {
  for (const size_t length : lengths()) {
    std::vector<char> bytes(length + 2);
    REQUIRE(call(function, &bytes[1], 7, length) == &bytes[1]);
    REQUIRE(bytes.front() == 0 && is_filled(bytes.data(), 1, length + 1, 7) && bytes.back() == 0);
  }
}

// RUNTIME FUNCTION... Prints those that the runtime has.
SCENARIO(correct_copies) {
  HMODULE runtime = LoadLibraryA(arguments.at(0).c_str());
  REQUIRE(runtime != nullptr);
  for (const std::string& name : std::span(arguments).subspan(1)) {
    void* function = find(runtime, name);
    if (function == nullptr) continue;
    std::printf("%s ", name.c_str());
    if (name.ends_with("memset")) {
      try_fill(function);
    } else if (name.find("mem") != std::string::npos) {
      try_move(function, name);
    } else if (name.find("wcs") != std::string::npos) {
      try_string_function<wchar_t>(function, name);
    } else {
      try_string_function<char>(function, name);
    }
  }
}

// A call with two characters more than its block holds.
void overflow(void* function, bool is_wide) {
  void* block = HeapAlloc(GetProcessHeap(), HEAP_ZERO_MEMORY, is_wide ? 8 : 4);
  is_wide ? call(function, block, L"12345", size_t{6}) : call(function, block, "12345", size_t{6});
}

// RUNTIME FUNCTION. The program has the function's address before the hook arrives.
SCENARIO(overflow_by_older_pointer) {
  void* function = find(LoadLibraryA(arguments.at(0).c_str()), arguments.at(1));
  load_hook();
  overflow(function, arguments[1][0] == 'w');
}

SCENARIO(side_entries) {
  const std::filesystem::path file = bin_dir() / "msvcr_tangled.dll";
  // The second time, it may lie where the first one did.
  for (int round = 0; round < 2; ++round) {
    HMODULE runtime = LoadLibraryW(file.c_str());
    for (const std::string& name : arguments) {
      for (const char* way : {"", "side_"}) {
        wchar_t to[8] = {};
        REQUIRE(call(find(runtime, way + name), to, L"x", size_t{2}) == to && to[0] == L'x');
      }
    }
    REQUIRE(FreeLibrary(runtime));
  }
}

// before|after: when the importer is loaded, relative to the loading of the hook.
SCENARIO(overflow_by_import) {
  if (arguments.at(0) == "after") load_hook();
  const auto imported = find_function<void*()>((bin_dir() / "tangled_user.dll").c_str(), "imported_strcat");
  load_hook();
  REQUIRE(imported() == find_function<void>(L"msvcr_tangled.dll", "strcat"));
  overflow(imported(), false);
}

// Some code of ntdll is made to enter a heap function at its second byte.
SCENARIO(branch_into_heap_function) {
  auto* victim = find_function<BYTE>(L"ntdll.dll", "RtlCompactHeap");
  constexpr BYTE kLoop[] = {0x90, 0x90, 0x90, 0x90, 0x90, 0x90, 0xEB, 0xF9};
  REQUIRE(WriteProcessMemory(GetCurrentProcess(), victim, kLoop, sizeof kLoop, nullptr));
  load_hook();
  REQUIRE(std::memcmp(victim, kLoop, sizeof kLoop) == 0);
}

}  // namespace
}  // namespace secheap::test
