// Runs the copying functions of a C runtime up to, and past, the ends of their blocks.
#pragma once

#include "hook/protected.h"

namespace secheap::test {

inline const Words kCopiers = {"memcpy",    "memmove",   "memset",     "strcpy",   "strncpy",   "strcat",
                               "strncat",   "wcscpy",    "wcsncpy",    "wcscat",   "wcsncat",   "memcpy_s",
                               "memmove_s", "wmemcpy_s", "wmemmove_s", "strcpy_s", "strncpy_s", "strcat_s",
                               "strncat_s", "wcscpy_s",  "wcsncpy_s",  "wcscat_s", "wcsncat_s"};

inline Outcome run_copies(const Words& settings, const char* runtime, const char* kind,
                          const Words& functions) {
  Words arguments = {"copies", runtime, kind};
  arguments.insert(arguments.end(), functions.begin(), functions.end());
  return run_loaded(settings, arguments);
}

// The scenario's nth function copies 22 + n characters, into or out of a block that has one fewer.
inline void expect_bounds(const std::string& runtime, const Words& functions) {
  for (const std::string kind : {"write", "read"}) {
    const Outcome outcome =
        run_copies({"on_violation=log", "canaries=off"}, runtime.c_str(), kind.c_str(), functions);
    for (size_t n = 0; n < functions.size(); ++n) {
      if (kind == "read" && functions[n] == "memset") continue;
      const size_t size = (21 + n) * (functions[n][0] == 'w' ? 2 : 1);
      const testing::Message place = testing::Message() << "block size " << size << ", offset " << size;
      EXPECT_THAT(outcome.err, testing::HasSubstr(place.GetString())) << kind << functions[n];
    }
  }
}

}  // namespace secheap::test
