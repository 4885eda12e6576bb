// What the files that publish reports share.
#pragma once

#include <string_view>

#include "base/text.h"
#include "os/windows/handle.h"
#include "os/windows/ntdll.h"

namespace secheap::os {

// The handle that write_error() uses, or null for none. The hook puts a function of its own here.
inline HANDLE current_standard_error() { return GetStdHandle(STD_ERROR_HANDLE); }
inline constinit HANDLE (*find_standard_error)() = current_standard_error;

void write_utf8(TextWriter& out, std::wstring_view text);

// Adds a NUL, and returns the length without it. Zero if the text does not fit.
size_t to_wide(std::string_view text, wchar_t* wide, size_t capacity);

bool write_all(HANDLE file, std::string_view text);

}  // namespace secheap::os
