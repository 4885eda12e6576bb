// The rule matcher and its JSON reader. An input is a program's path, a line feed, and a rule file.
#include <cstdlib>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "config/json_reader.h"
#include "config/parser.h"
#include "config/rule_match.h"

namespace secheap {
namespace {

void check(bool condition) {
  if (!condition) std::abort();
}

struct Outcome {
  RuleVerdict verdict;
  std::string rule;
  std::string options;
};

// The file gets a block of its own size, so that the sanitizer sees a read past its end.
Outcome outcome_of(std::string_view text, std::string_view program) {
  const std::vector<char> file(text.begin(), text.end());
  const RuleMatch match = match_rule({file.data(), file.size()}, program);
  check(match.rule.empty() ==
        (match.verdict == RuleVerdict::kBroken || match.verdict == RuleVerdict::kNoRule));
  Text<kMaxOptionsText> options;
  if (!match.rule.empty()) write_rule_options(options, match);
  return {match.verdict, std::string(match.rule), std::string(options.view())};
}

// What another reader takes for JSON, this one does too, and it finds the same text in a string.
void compare_readers(std::string_view text) {
  const auto expected = nlohmann::json::parse(text, nullptr, false);
  // The other reader passes over a byte order mark, and stops at a zero.
  if (expected.is_discarded() || text.starts_with('\xEF') || text.find('\0') != std::string_view::npos)
    return;
  JsonReader json(text);
  if (expected.is_string()) {
    Text<4 * kKiB> found;
    json.scalar().write(found);
    check(text.size() > 4 * kKiB || found.view() == expected.get<std::string>());
  } else {
    json.skip_value(static_cast<int>(text.size()));
  }
  check(json.is_complete());
}

// As a Latin-1 file would be after it was saved as UTF-16.
void check_utf16(std::string_view file, std::string_view program, const Outcome& expected) {
  std::string wide = "\xFF\xFE";
  bool is_ascii = true;
  for (const char character : file) {
    wide += {character, '\0'};
    is_ascii = is_ascii && static_cast<unsigned char>(character) < 0x80;
  }
  Text<16 * kKiB> narrow;
  write_utf16_as_ascii(narrow, wide);
  const Outcome outcome = outcome_of(narrow.view(), program);
  check(!is_ascii || file.size() > 16 * kKiB || outcome.rule == expected.rule);
}

void check_file(std::string_view file, std::string_view program) {
  const Outcome outcome = outcome_of(file, program);
  check_utf16(file, program, outcome);
  check((outcome.verdict == RuleVerdict::kBroken) == (outcome_of(file, "/").verdict == RuleVerdict::kBroken));
  if (outcome.verdict == RuleVerdict::kBroken) return;
  // A file that was cut short never passes for a whole one.
  check(outcome_of(file.substr(0, program.size() * 37 % (file.rfind('}') + 1)), program).verdict ==
        RuleVerdict::kBroken);
  if (outcome.rule.empty()) return;
  // The rule that wins means the same alone.
  const Outcome alone = outcome_of(R"({"rules": [)" + outcome.rule + "]}", program);
  check(alone.verdict == outcome.verdict && alone.options == outcome.options);
  Options options{};
  parse_options(
      outcome.options, options, [](void* /*context*/, std::string_view message) { check(!message.empty()); },
      nullptr);
}

}  // namespace
}  // namespace secheap

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  const std::string_view input(data, size);
  const std::string_view program = input.substr(0, input.find('\n'));
  const std::string_view file = input.substr(program.size());
  secheap::check_file(file.substr(file.empty() ? 0 : 1), program);
  secheap::compare_readers(file);
  secheap::compare_readers('"' + std::string(program) + '"');
  return 0;
}
