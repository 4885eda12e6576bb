// A program that calls another allocator by the names of its functions.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>

#define EXPECT(condition) ((condition) ? void() : fail(#condition, __LINE__))

[[noreturn]] inline void fail(const char* condition, int line) {
  std::printf("line %d: %s\n", line, condition);
  std::exit(1);  // NOLINT(concurrency-mt-unsafe)
}

void* function_named(const char* name);

// Every argument is passed as a whole word.
template <class Result = char*, class... Arguments>
Result call(const char* name, Arguments... arguments) {
  const auto word = []<class T>(T value) {
    if constexpr (std::is_pointer_v<T>) {
      return reinterpret_cast<uintptr_t>(value);
    } else {
      return static_cast<uintptr_t>(value);
    }
  };
  return reinterpret_cast<Result (*)(decltype(word(arguments))...)>(function_named(name))(word(arguments)...);
}

inline bool is_aligned(const void* block, size_t alignment) {
  return block != nullptr && reinterpret_cast<uintptr_t>(block) % alignment == 0;
}

inline bool is_all(const char* bytes, size_t count, char value) {
  return std::string_view(bytes, count).find_first_not_of(value) == std::string_view::npos;
}

using Uses = std::map<std::string, void (*)()>;
Uses firefox_scenarios();
Uses other_scenarios();
