#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace secheap {

// Keeps members in the order in which they were written.
using Json = nlohmann::ordered_json;

// In ASCII, which no terminal obeys and no code page changes. Without `indent`, on one line.
inline std::string to_json_text(const Json& value, int indent = -1) {
  return value.dump(indent, ' ', true, Json::error_handler_t::replace) + '\n';
}

}  // namespace secheap
