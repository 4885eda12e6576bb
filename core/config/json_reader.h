// Walks through JSON text in place. After the first error every call finds nothing.
#pragma once

#include <string_view>

#include "base/text.h"

namespace secheap {

class JsonReader {
 public:
  // A string without its quotes and with its escapes, or a number, true, false or null.
  struct Scalar {
    std::string_view text = {};
    bool is_string = false;
    bool has_escapes = false;

    [[nodiscard]] bool is_null() const { return !is_string && text == "null"; }
    [[nodiscard]] bool is(std::string_view word) const {
      return text.size() == word.size() && (text == word || equal_ignoring_case(text, word));
    }
    void write(TextWriter& out) const;
  };

  explicit JsonReader(std::string_view text) : at_(text.data()), end_(text.data() + text.size()) {}

  // `visit` gets each member's name, and must read its value.
  template <class Visit>
  void members(Visit visit) {
    list('{', '}', [&] {
      const Scalar name = scalar();
      require(name.is_string && skip(':'));
      if (is_valid_) visit(name);
    });
  }

  template <class Visit>
  void elements(Visit visit) {
    list('[', ']', visit);
  }

  Scalar scalar();
  void skip_value(int levels_left);

  // The next character past any space. Zero at the end.
  char peek() {
    while (at_ != end_ && (*at_ == ' ' || *at_ == '\n' || *at_ == '\r' || *at_ == '\t')) ++at_;
    return at_ == end_ ? '\0' : *at_;
  }

  void require(bool condition) {
    if (condition) return;
    is_valid_ = false;
    at_ = end_;
  }

  [[nodiscard]] const char* position() const { return at_; }
  bool is_complete() { return peek() == '\0' && at_ == end_ && is_valid_; }

 private:
  bool skip(char character) {
    if (peek() != character) return false;
    ++at_;
    return true;
  }

  template <class Visit>
  void list(char open, char close, Visit visit) {
    require(skip(open));
    if (skip(close)) return;
    for (bool more = is_valid_; more; more = skip(',')) visit();
    require(skip(close));
  }

  const char* at_;
  const char* end_;
  bool is_valid_ = true;
};

}  // namespace secheap
