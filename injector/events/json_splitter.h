// Events that a tool has saved as a JSON document and not as lines: an array or single objects, in any
// layout. Each event comes out as one line, and only one is kept at a time.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace secheap {

// Whether a text that starts so is an array of objects or strings, or an object over several lines.
bool is_json_document(std::string_view start);

class JsonSplitter {
 public:
  explicit JsonSplitter(const std::function<void(std::string_view)>& take) : take_(take) {}

  void add(std::string_view text);
  // A document that was cut short ends in a line that is no event.
  void finish();

 private:
  void add_between_items(char character);
  void add_to_item(char character);
  void end_item();

  const std::function<void(std::string_view)>& take_;
  std::string item_;  // Without the blanks between its tokens.
  size_t depth_ = 0;  // Of the objects that are open in the item.
  bool is_in_string_ = false;
  bool is_escaped_ = false;
  bool is_in_array_ = false;
  uint32_t latest_ = 0;  // The last four characters.
};

}  // namespace secheap
