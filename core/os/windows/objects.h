// What the files that publish reports share.
#pragma once

#include <string_view>

#include "base/text.h"
#include "os/windows/handle.h"
#include "os/windows/ntdll.h"

namespace secheap::os {

void write_utf8(TextWriter& out, std::wstring_view text);

// Adds a NUL, and returns the length without it. Zero if the text does not fit.
size_t to_wide(std::string_view text, wchar_t* wide, size_t capacity);

bool write_all(HANDLE file, std::string_view text);

}  // namespace secheap::os
