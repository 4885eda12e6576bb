#include "events/json_splitter.h"

#include <algorithm>

#include "common/json.h"
#include "events/lines.h"

namespace secheap {
namespace {

constexpr std::string_view kBlanks = " \t\r\n";

}  // namespace

bool is_json_document(std::string_view start) {
  if (start.starts_with("\xEF\xBB\xBF")) start.remove_prefix(3);
  start.remove_prefix(std::min(start.find_first_not_of(kBlanks), start.size()));
  const size_t second = start.find_first_not_of(kBlanks, 1);
  if (second == std::string_view::npos) return false;
  if (start[0] == '[') return start[second] == '{' || start[second] == '"' || start[second] == ']';
  return start[0] == '{' && (start.find('\n') < second || start.starts_with(R"({"value":[)"));
}

void JsonSplitter::add(std::string_view text) {
  constexpr uint32_t kEventOnItsOwnLine = '\n' << 16 | '{' << 8 | '"';
  for (const char character : text) {
    latest_ = latest_ << 8 | static_cast<uint8_t>(character);
    // An event that was cut short must not swallow the lines that were appended to it.
    if ((is_in_string_ && character == '\n') || (depth_ > 1 && (latest_ & 0xFFFFFF) == kEventOnItsOwnLine)) {
      end_item();
      if (character == '"') add_between_items('{');
    }
    item_.empty() ? add_between_items(character) : add_to_item(character);
  }
}

void JsonSplitter::finish() {
  if (!item_.empty() || is_in_array_) take_("[");
}

void JsonSplitter::add_between_items(char character) {
  if (character == '[' || character == ']') is_in_array_ = character == '[';
  if (character == '{' || (character == '"' && is_in_array_)) add_to_item(character);
}

void JsonSplitter::add_to_item(char character) {
  if (!is_in_string_ && kBlanks.find(character) != std::string_view::npos) return;
  if (item_.size() <= kLongestLine) item_ += character;
  if (is_in_string_) {
    is_in_string_ = is_escaped_ || character != '"';
    is_escaped_ = !is_escaped_ && character == '\\';
  } else if (character == '"') {
    is_in_string_ = true;
  } else if (character == '{' || character == '}') {
    depth_ = character == '{' ? depth_ + 1 : depth_ - 1;
  } else if (item_ == R"({"value":[)") {
    // Windows PowerShell wraps an array in such an object.
    item_.clear();
    depth_ = 0;
    is_in_array_ = true;
    return;
  }
  if (depth_ == 0 && !is_in_string_) end_item();
}

void JsonSplitter::end_item() {
  // Lines that went to ConvertTo-Json as text have become strings.
  const Json line = item_.starts_with('"') ? Json::parse(item_, nullptr, false) : Json();
  take_(line.is_string() ? line.get_ref<const std::string&>() : item_);
  item_.clear();
  depth_ = 0;
  is_in_string_ = is_escaped_ = false;
}

}  // namespace secheap
