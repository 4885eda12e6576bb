// Chooses events by time, kind, action, image and host.
#pragma once

#include <optional>

#include "command.h"
#include "events/parser.h"

namespace secheap {

// Milliseconds since 1970, for an ISO 8601 date with or without a time. It is in UTC unless it has an offset.
std::optional<int64_t> read_time(std::string_view text);

class EventFilter {
 public:
  static std::vector<Parameter> parameters();

  // Throws a UsageError for a bad value.
  explicit EventFilter(const Arguments& arguments);

  [[nodiscard]] bool passes(const LoggedEvent& event) const;

 private:
  std::optional<int64_t> since_;
  std::optional<int64_t> until_;
  std::vector<std::string> kinds_;
  std::vector<std::string> actions_;
  std::vector<std::string> images_;
  std::vector<std::string> hosts_;
};

}  // namespace secheap
