// The one table of options. It drives the profiles, the parser and the help.
#pragma once

#include <span>
#include <string_view>

#include "base/text.h"
#include "config/options.h"

namespace secheap {

enum class OptionType : uint8_t { kChoice, kSwitch, kNumber, kBytes, kText };

struct OptionSpec {
  std::string_view name;
  OptionType type;
  size_t offset;                              // In Options.
  std::span<const std::string_view> choices;  // kChoice: in the order of the enum.
  uint32_t limit;                             // kNumber and kBytes: the largest value.
  uint32_t defaults[kProfileCount];
  std::string_view meaning;
  uint32_t least = 0;  // kNumber: the smallest value.
};

std::span<const OptionSpec> option_table();
// Ignores letter case. Null for an unknown name.
const OptionSpec* find_option(std::string_view name);

uint32_t number_of(const Options& options, const OptionSpec& spec);
void set_number(Options& options, const OptionSpec& spec, uint32_t value);

// The value as the parser reads it, unquoted.
void write_value(TextWriter& out, const Options& options, const OptionSpec& spec);
// What the option takes, such as "abort|log" or "0..12".
void write_syntax(TextWriter& out, const OptionSpec& spec);

std::string_view name_of(Profile profile);
std::string_view name_of(OnViolation action);
std::string_view name_of(Engine engine);

}  // namespace secheap
