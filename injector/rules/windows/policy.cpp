#include <algorithm>
#include <optional>

#include "common/settings.h"
#include "config/options.h"
#include "config/parser.h"
#include "rules/windows/database.h"
#include "rules/windows/registry.h"
#include "windows/win32.h"

namespace secheap {
namespace {

const rules::Key& policy_key() {
  static const rules::Key kPolicy = rules::read_key(LR"(Software\Policies\SecHeap)");
  return kPolicy;
}

constexpr wchar_t kDisabled[] = L"Disabled";
constexpr const wchar_t* kTextValues[] = {L"DefaultOptions", L"DefaultProfile", L"DefaultOnViolation",
                                          L"Exclusions", L"Tolerate"};

// A string, or the lines of a multi-string, without the blanks around it.
std::string text_of(const wchar_t* name) { return std::string(trimmed(to_utf8(policy_key().lines(name)))); }

// Nothing if `Disabled` cannot be read. Tools other than the templates may write it as any type.
std::optional<bool> read_kill_switch() {
  const auto found = policy_key().values.find(kDisabled);
  if (found == policy_key().values.end()) return false;
  const rules::Value& value = found->second;
  if (value.type != REG_SZ && value.type != REG_EXPAND_SZ && value.type != REG_MULTI_SZ)
    return value.bytes.find_first_not_of('\0') != std::string::npos;
  if (policy_key().number(kDisabled) != 0) return true;
  // Any switch among the options serves to read the word.
  const Json word = settings_in(setting_text("quarantine", text_of(kDisabled)));
  return word.empty() ? std::nullopt : std::optional<bool>(word.front() == "on");
}

// Each line may hold several.
std::vector<std::string> entries_of(const wchar_t* name) {
  std::vector<std::string> entries;
  const std::string text = text_of(name);
  for (size_t from = 0; (from = text.find_first_not_of(" \t\r\n;", from)) != std::string::npos;) {
    std::string entry = text.substr(from, text.find_first_of("\r\n;", from) - from);
    from += entry.size();
    entry.erase(entry.find_last_not_of(" \t") + 1);
    // Explorer's "Copy as path" adds the quotes.
    if (entry.size() > 1 && entry.front() == '"' && entry.back() == '"')
      entry = entry.substr(1, entry.size() - 2);
    entries.push_back(entry);
  }
  return entries;
}

// Returns the errors.
std::vector<std::string> parse_leniently(std::string_view text, Options& options) {
  std::vector<std::string> errors;
  const auto keep = [](void* list, std::string_view message) {
    static_cast<std::vector<std::string>*>(list)->emplace_back(message);
  };
  parse_options(text, options, keep, &errors);
  return errors;
}

void note_invalid(EffectiveRule& effective, const wchar_t* value, const std::string& cause) {
  effective.invalid_settings.push_back("the policy " + to_utf8(value) + ": " + cause);
}

void check_names_and_types(EffectiveRule& effective) {
  if (!read_kill_switch())
    note_invalid(effective, kDisabled, "takes 1 or 0, not '" + text_of(kDisabled) + "'");
  for (const auto& entry : policy_key().values) {
    const std::wstring& name = entry.first;
    const DWORD type = entry.second.type;
    if (name.empty() || same_name(name, kDisabled)) continue;
    if (std::ranges::none_of(kTextValues, [&](const wchar_t* known) { return same_name(name, known); })) {
      note_invalid(effective, name.c_str(), "SecHeap has no such policy");
    } else if (type != REG_SZ && type != REG_EXPAND_SZ && type != REG_MULTI_SZ) {
      note_invalid(effective, name.c_str(), "its type must be a string");
    }
  }
}

// `settings` go last, so that they win.
std::string with_defaults(EffectiveRule& effective, std::string_view settings) {
  std::string text;
  const auto add = [&](const wchar_t* value, const std::string& part) {
    Options alone;
    for (const std::string& error : parse_leniently(part, alone)) note_invalid(effective, value, error);
    // An open quote, or too long a text, would take all that follows with it.
    parse_leniently(part + ":log_path=end", alone);
    if (std::string_view(alone.log_path) != "end") return;
    if (text.size() + part.size() + settings.size() >= kMaxOptionsText)
      return note_invalid(effective, value, "too long to go under the program's own settings");
    text += part + ':';
    const Json defaults = settings_in(part);
    for (const auto& item : defaults.items()) {
      const std::string& option = item.key();
      std::erase_if(effective.from_policy,
                    [&](const PolicySetting& earlier) { return earlier.option == option; });
      if (!sets_option(settings, *find_option(option)))
        effective.from_policy.push_back({option, value_text(item.value()), to_utf8(value)});
    }
  };
  if (std::string options = text_of(L"DefaultOptions"); !options.empty()) {
    std::ranges::replace(options, '\n', ':');
    add(L"DefaultOptions", options);
  }
  for (const auto& [value, option] :
       {std::pair{L"DefaultProfile", "profile"}, {L"DefaultOnViolation", "on_violation"}}) {
    if (const std::string choice = text_of(value); !choice.empty()) add(value, setting_text(option, choice));
  }
  return text.append(settings);
}

// Adds the policy's entries to an option's own.
void extend_list(EffectiveRule& effective, const wchar_t* value, std::string_view option) {
  for (const std::string& entry : entries_of(value)) {
    const OptionSpec& spec = *find_option(option);
    Text<kMaxOptionsText> list;
    write_value(list, effective.options, spec);
    if ((';' + std::string(list.view()) + ';').find(';' + entry + ';') != std::string::npos) continue;
    list << (list.size() == 0 ? "" : ";") << entry;
    Text<2 * kMaxOptionsText> text;
    write_options(text, effective.options);
    append_setting(text, option, list.view());
    Options extended;
    if (const auto errors = parse_leniently(text.view(), extended); errors.empty()) {
      effective.options = extended;
      effective.from_policy.push_back({std::string(option), entry, to_utf8(value)});
    } else {
      note_invalid(effective, value, "'" + entry + "' is left out: " + errors[0]);
    }
  }
}

}  // namespace

EffectiveRule under_policy(std::string_view settings) {
  EffectiveRule effective{};
  for (const std::string& error : parse_leniently(settings, effective.options))
    effective.invalid_settings.push_back("a setting is ignored: " + error);
  check_names_and_types(effective);
  parse_leniently(with_defaults(effective, settings), effective.options);
  extend_list(effective, L"Exclusions", "exclude");
  extend_list(effective, L"Tolerate", "tolerate");
  return effective;
}

bool rules::is_disabled() { return read_kill_switch().value_or(false); }

// One at a time, so that the option's limit of length does not count here.
bool rules::is_excluded_by_policy(const fs::path& program) {
  return std::ranges::any_of(entries_of(L"Exclusions"), [&](const std::string& entry) {
    Options options = options_for(Profile::kBalanced);
    TextWriter(options.exclude, sizeof options.exclude) << entry;
    return !protects_child(options, to_utf8(program.native()), true, true);
  });
}

}  // namespace secheap
