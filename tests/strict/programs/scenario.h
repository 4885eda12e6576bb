// The frame of a program that runs one named scenario with up to two numbers. It prints "done" if the
// scenario returns.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <initializer_list>
#include <source_location>
#include <string_view>

namespace secheap::test {

struct Scenario {
  std::string_view name;
  void (*run)(size_t first, size_t second);
};

inline void require(bool holds, std::source_location place = std::source_location::current()) {
  if (holds) return;
  std::fprintf(stderr, "failed at line %u\n", static_cast<unsigned>(place.line()));
  std::_Exit(1);
}

inline char* filled(size_t size, char byte) {
  auto* block = static_cast<char*>(std::malloc(size));
  require(block != nullptr);
  std::memset(block, byte, size);
  return block;
}

inline char load(const char* byte) { return *static_cast<const volatile char*>(byte); }
inline void store(char* byte, char value) { *static_cast<volatile char*>(byte) = value; }

inline int run_scenario(int argc, char** argv, std::initializer_list<Scenario> scenarios) {
  const auto number = [&](int index) -> size_t {
    return index < argc ? std::strtoul(argv[index], nullptr, 10) : 0;
  };
  for (const Scenario& scenario : scenarios) {
    if (argc < 2 || scenario.name != argv[1]) continue;
    scenario.run(number(2), number(3));
    std::puts("done");
    return 0;
  }
  std::fputs("no such scenario\n", stderr);
  return 2;
}

}  // namespace secheap::test
