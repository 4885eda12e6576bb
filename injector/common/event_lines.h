#pragma once

#include <string_view>

#include "common/json.h"

namespace secheap {

// The most that a reader takes from one file of events or reports.
inline constexpr size_t kMaxEventsMib = 64;

// An object with a numeric `format`, or null if the line is anything else.
Json parse_event(std::string_view line);

// A member as text. Empty if it is null or missing.
std::string text_of(const Json& object, const char* name);

}  // namespace secheap
