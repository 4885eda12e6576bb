// Other people's text, made safe for a terminal and for JSON.
#pragma once

#include <string_view>

#include "base/text.h"

namespace secheap {

// Control characters, and bytes that are not UTF-8, become \xNN.
void write_printable(TextWriter& out, std::string_view text);

// With its quotes. Bytes that are not UTF-8 become U+FFFD.
void write_json_string(TextWriter& out, std::string_view text);

}  // namespace secheap
