// The copying functions that get bounds in a Windows C runtime. A status record has a bit for each, in this
// order, so new ones go at the end.
#pragma once

#include <string_view>

namespace secheap {

inline constexpr std::string_view kCopierNames[] = {
    "memmove",    "memcpy",    "memset",       "strcpy",       "wcscpy",    "strncpy",   "wcsncpy",
    "strcat",     "wcscat",    "strncat",      "wcsncat",      "memcpy_s",  "memmove_s", "wmemcpy_s",
    "wmemmove_s", "strcpy_s",  "wcscpy_s",     "strncpy_s",    "wcsncpy_s", "strcat_s",  "wcscat_s",
    "strncat_s",  "wcsncat_s", "__strcat_chk", "__strncat_chk"};

}  // namespace secheap
