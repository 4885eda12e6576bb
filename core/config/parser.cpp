#include "config/parser.h"

#include "base/bits.h"
#include "config/tolerate.h"

namespace secheap {
namespace {

constexpr size_t kMaxEcho = 60;

bool is_quote(char character) { return character == '"' || character == '\''; }

struct Setting {
  std::string_view key;
  Text<kTextOptionCapacity> value;
  std::string_view flaw;  // Empty if the setting is well formed.
};

class SettingReader {
 public:
  explicit SettingReader(std::string_view text) : text_(text) {}

  bool next(Setting& setting) {
    while (!at_end() && (text_[position_] == ':' || is_space(text_[position_]))) ++position_;
    if (at_end()) return false;
    setting.value.clear();
    setting.flaw = {};
    setting.key = read_until('=');
    if (!skip('=')) {
      setting.flaw = "has no value: write KEY=VALUE, and quote a value that holds a colon";
      return true;
    }
    while (!at_end() && is_space(text_[position_])) ++position_;
    if (!at_end() && is_quote(text_[position_])) {
      read_quoted(setting);
    } else {
      setting.value << read_until(':');
    }
    return true;
  }

 private:
  [[nodiscard]] bool at_end() const { return position_ == text_.size(); }

  bool skip(char character) {
    if (at_end() || text_[position_] != character) return false;
    ++position_;
    return true;
  }

  std::string_view read_until(char end) {
    const size_t from = position_;
    while (!at_end() && text_[position_] != end && text_[position_] != ':') ++position_;
    return trimmed(slice(text_, from, position_));
  }

  void read_quoted(Setting& setting) {
    const char quote = text_[position_++];
    while (!at_end()) {
      const char character = text_[position_++];
      if (character == quote && !skip(quote)) {
        if (!read_until(':').empty()) setting.flaw = "has text after its closing quote";
        return;
      }
      setting.value << character;
    }
    setting.flaw = "has no closing quote";
  }

  std::string_view text_;
  size_t position_ = 0;
};

bool read_choice(std::span<const std::string_view> choices, std::string_view text, uint32_t& value) {
  for (value = 0; value < choices.size(); ++value) {
    if (equal_ignoring_case(choices[value], text)) return true;
  }
  return false;
}

bool read_number(const OptionSpec& spec, std::string_view text, uint32_t& value) {
  uint64_t number = 0;
  size_t digits = 0;
  for (; digits < text.size() && text[digits] >= '0' && text[digits] <= '9'; ++digits) {
    number = number * 10 + static_cast<uint64_t>(text[digits] - '0');
    if (number > spec.limit) return false;
  }
  const std::string_view unit = trimmed(slice(text, digits, text.size()));
  // Some JSON writers give a whole number as 8.0.
  if (!unit.empty() && unit != ".0") {
    static constexpr std::string_view kUnits[] = {"K", "KB", "KiB", "M", "MB", "MiB", "G", "GB", "GiB"};
    uint32_t index = 0;
    if (spec.type != OptionType::kBytes || !read_choice(kUnits, unit, index)) return false;
    number <<= 10 * (index / 3 + 1);
  }
  value = static_cast<uint32_t>(number);
  return digits > 0 && number >= spec.least && number <= spec.limit;
}

bool read_value(const OptionSpec& spec, const TextWriter& given, uint32_t& value) {
  static constexpr std::string_view kSwitches[] = {"off", "on", "0", "1", "false", "true", "no", "yes"};
  static constexpr std::string_view kStages[] = {"enforce", "audit"};  // In the order of OnViolation.
  if (given.truncated()) return false;
  const std::string_view text = trimmed(given.view());
  switch (spec.type) {
    case OptionType::kText:
      break;
    case OptionType::kChoice:
      if (!read_choice(spec.choices, text, value) &&
          !(spec.offset == offsetof(Options, on_violation) && read_choice(kStages, text, value)))
        return false;
      break;
    case OptionType::kSwitch:
      if (!read_choice(kSwitches, text, value)) return false;
      value %= 2;
      break;
    case OptionType::kNumber:
    case OptionType::kBytes:
      if (!read_number(spec, text, value)) return false;
      break;
  }
  return true;
}

// Keeps a message to one short line, whatever the user wrote.
void echo(TextWriter& out, std::string_view text) {
  size_t length = smaller(text.size(), kMaxEcho);
  while (length < text.size() && length > 0 && is_continuation_byte(text[length])) --length;
  out << '\'';
  for (const char character : slice(text, 0, length)) {
    out << (static_cast<unsigned char>(character) < ' ' || character == 0x7F ? '?' : character);
  }
  out << (length < text.size() ? "...'" : "'");
}

// False if an entry is malformed.
bool check_entries(std::string_view list, TextWriter& error) {
  TolerateEntry entry;
  for (TolerateList entries(list); entries.next(entry);) {
    if (entry.flaw.empty()) continue;
    echo(error << "option 'tolerate': the entry ", entry.text);
    error << ' ' << entry.flaw;
    return false;
  }
  return true;
}

// The setting's option, with its value unless that is a text. Null after an error.
const OptionSpec* check(const Setting& setting, uint32_t& value, TextWriter& error) {
  const OptionSpec* spec = find_option(setting.key);
  if (!setting.flaw.empty()) {
    echo(error << "option ", spec != nullptr ? spec->name : setting.key);
    error << ' ' << setting.flaw;
  } else if (spec == nullptr) {
    echo(error << "unknown option ", setting.key);
  } else if (!read_value(*spec, setting.value, value)) {
    write_syntax(error << "option '" << spec->name << "' takes ", *spec);
    echo(error << ", not ", setting.value.view());
  } else if (spec->offset == offsetof(Options, over_provision) && value == 1) {
    error << "option 'over_provision' cannot be 1, which would leave no slot to use";
  } else if (spec->offset != offsetof(Options, tolerate) || check_entries(setting.value.view(), error)) {
    return spec;
  }
  return nullptr;
}

void apply(const Setting& setting, Options& options, TextWriter& error) {
  uint32_t value = 0;
  const OptionSpec* spec = check(setting, value, error);
  if (spec == nullptr) return;
  if (spec->type != OptionType::kText) return set_number(options, *spec, value);
  TextWriter(reinterpret_cast<char*>(&options) + spec->offset, kTextOptionCapacity) << setting.value.view();
}

Profile find_profile(std::string_view text) {
  const OptionSpec* spec = find_option("profile");
  auto profile = Profile::kBalanced;
  Setting setting;
  for (SettingReader reader(text); reader.next(setting);) {
    uint32_t value = 0;
    if (setting.flaw.empty() && find_option(setting.key) == spec && read_value(*spec, setting.value, value))
      profile = static_cast<Profile>(value);
  }
  return profile;
}

// One end of the threshold's range, given alone, carries the other with it.
void reconcile_range(Options& options, std::string_view text, TextWriter& error) {
  if (options.quarantine_min <= options.quarantine_max) return;
  if (!sets_option(text, *find_option("quarantine_max"))) {
    options.quarantine_max = options.quarantine_min;
  } else if (!sets_option(text, *find_option("quarantine_min"))) {
    options.quarantine_min = options.quarantine_max / 3;
  } else {
    const Options defaults = options_for(options.profile);
    options.quarantine_min = defaults.quarantine_min;
    options.quarantine_max = defaults.quarantine_max;
    error << "option 'quarantine_min' is larger than 'quarantine_max'";
  }
}

// A dangling pointer is to reach zeros, so the sweep brings the wipe with it.
void reconcile_sweep(Options& options, std::string_view text, TextWriter& error) {
  if (options.pointer_sweep == 0) return;
  if (options.heap == HeapChoice::kSystem) {
    error << "option 'pointer_sweep' needs SecHeap's own heap, so it cannot go with compat or heap=system";
  } else if (options.aliases != 0) {
    error << "option 'pointer_sweep' cannot go with strict or aliases=on, which never use an address again";
  } else {
    if (!sets_option(text, *find_option("wipe_on_free"))) options.wipe_on_free = 1;
    return;
  }
  options.pointer_sweep = 0;
}

}  // namespace

bool parse_options(std::string_view text, Options& options, OptionErrorSink on_error, void* context) {
  const bool is_too_long = text.size() > kMaxOptionsText;
  if (is_too_long) text = {};
  options = options_for(find_profile(text));
  bool valid = true;
  Text<kOptionErrorCapacity> error;
  const auto flush = [&] {
    if (error.size() == 0) return;
    on_error(context, error.view());
    if (valid) TextWriter(options.first_error, sizeof options.first_error) << error.view();
    error.clear();
    valid = false;
  };
  if (is_too_long) (error << "the options are longer than ").decimal(kMaxOptionsText) << " bytes";
  flush();

  Setting setting;
  for (SettingReader reader(text); reader.next(setting); flush()) apply(setting, options, error);
  reconcile_range(options, text, error);
  flush();
  reconcile_sweep(options, text, error);
  flush();
  return valid;
}

bool sets_option(std::string_view text, const OptionSpec& spec) {
  Setting setting;
  for (SettingReader reader(text); reader.next(setting);) {
    Text<kOptionErrorCapacity> error;
    uint32_t value = 0;
    if (find_option(setting.key) == &spec && check(setting, value, error) != nullptr) return true;
  }
  return false;
}

void append_setting(TextWriter& out, std::string_view key, std::string_view value) {
  bool plain = value.size() == trimmed(value).size();
  for (const char character : value) plain = plain && character != ':' && !is_quote(character);
  out << (out.size() == 0 ? "" : ":") << key << '=';
  if (plain) {
    out << value;
    return;
  }
  out << '"';
  for (const char character : value) {
    if (character == '"') out << '"';
    out << character;
  }
  out << '"';
}

void write_options(TextWriter& out, const Options& options) {
  const Options defaults = options_for(options.profile);
  for (const OptionSpec& spec : option_table()) {
    Text<kTextOptionCapacity> value;
    Text<32> usual;
    write_value(value, options, spec);
    write_value(usual, defaults, spec);
    const bool is_unlike_sweep =
        spec.offset == offsetof(Options, wipe_on_free) && options.pointer_sweep > options.wipe_on_free;
    if (spec.offset == offsetof(Options, profile) || is_unlike_sweep ||
        !equal_ignoring_case(value.view(), usual.view())) {
      append_setting(out, spec.name, value.view());
    }
  }
}

}  // namespace secheap
