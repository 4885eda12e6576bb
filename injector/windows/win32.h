// Windows' text and errors.
#pragma once

#include <windows.h>

#include <string>
#include <string_view>

#include "os/windows/handle.h"

namespace secheap {

std::wstring to_wide(std::string_view utf8);
std::string to_utf8(std::wstring_view wide);

// Such as "Access is denied (error 5)".
std::string describe_error(DWORD error);
// Throws "ACTION: " and the description of the error.
[[noreturn]] void throw_error(const std::string& action, DWORD error);
[[noreturn]] void throw_last_error(std::string_view action);

}  // namespace secheap
