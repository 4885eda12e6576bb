#include "common/event_lines.h"

#include "base/bits.h"

namespace secheap {
namespace {

// The library copies and prints by recursion, and finds a member by searching, so both have limits.
constexpr int kMaxDepth = 8;
constexpr size_t kMaxLine = 64 * kKiB;

}  // namespace

Json parse_event(std::string_view line) {
  if (line.size() > kMaxLine) return nullptr;
  bool too_deep = false;
  const auto limit_depth = [&](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
    too_deep |= depth > kMaxDepth;
    return !too_deep;
  };
  Json event = Json::parse(line, limit_depth, false);
  if (too_deep || !event.is_object() || !event["format"].is_number()) return nullptr;
  return event;
}

std::string text_of(const Json& object, const char* name) {
  const auto member = object.find(name);
  if (member == object.end() || member->is_null()) return "";
  return member->is_string() ? member->get<std::string>() : member->dump();
}

}  // namespace secheap
