#include "rules/windows/policy.h"

#include <algorithm>

#include "common/policy.h"
#include "config/children.h"
#include "config/parser.h"
#include "config/table.h"
#include "rules/windows/registry.h"
#include "windows/win32.h"

namespace secheap {
namespace {

const rules::Key& policy_key() {
  static const rules::Key kPolicy = rules::read_key(LR"(Software\Policies\SecHeap)");
  return kPolicy;
}

// Each line may hold several.
std::vector<std::string> entries_of(const wchar_t* name) {
  std::vector<std::string> entries;
  const std::string text = to_utf8(policy_key().lines(name));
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

std::string setting_of(std::string_view name, std::string_view value) {
  Text<2 * kMaxOptionsText> text;
  append_setting(text, name, value);
  return std::string(text.view());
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

void note_slip(Governed& governed, const wchar_t* value, const std::string& cause) {
  governed.slips.push_back("the policy " + to_utf8(value) + ": " + cause);
}

// `settings` go last, so that they win.
std::string with_defaults(Governed& governed, std::string_view settings) {
  std::string text;
  const auto add = [&](const wchar_t* value, const std::string& part) {
    Options alone;
    for (const std::string& error : parse_leniently(part, alone)) note_slip(governed, value, error);
    // An open quote, or too long a text, would take all that follows with it.
    const auto is_read_to_end = [&alone](const std::string& start) {
      parse_leniently(start + ":log_path=end", alone);
      return std::string_view(alone.log_path) == "end";
    };
    if (is_read_to_end(part) && is_read_to_end(text + part + ':' + std::string(settings))) text += part + ':';
  };
  if (const std::wstring options = policy_key().text(L"DefaultOptions"); !options.empty())
    add(L"DefaultOptions", to_utf8(options));
  for (const auto& [value, option] :
       {std::pair{L"DefaultProfile", "profile"}, {L"DefaultOnViolation", "on_violation"}}) {
    if (const std::wstring choice = policy_key().text(value); !choice.empty())
      add(value, setting_of(option, to_utf8(choice)));
  }
  return text.append(settings);
}

// Adds the policy's entries to an option's own.
void extend_list(Governed& governed, const wchar_t* value, std::string_view option) {
  for (const std::string& entry : entries_of(value)) {
    const OptionSpec& spec = *find_option(option);
    Text<kMaxOptionsText> list;
    write_value(list, governed.options, spec);
    if ((';' + std::string(list.view()) + ';').find(';' + entry + ';') != std::string::npos) continue;
    list << (list.size() == 0 ? "" : ";") << entry;
    Text<2 * kMaxOptionsText> text;
    write_options(text, governed.options);
    append_setting(text, option, list.view());
    Options extended;
    if (const auto errors = parse_leniently(text.view(), extended); errors.empty()) {
      governed.options = extended;
    } else {
      note_slip(governed, value, "'" + entry + "' is left out: " + errors[0]);
    }
  }
}

}  // namespace

Governed under_policy(std::string_view settings) {
  Governed governed{};
  parse_leniently(with_defaults(governed, settings), governed.options);
  extend_list(governed, L"Exclusions", "exclude");
  extend_list(governed, L"Tolerate", "tolerate");
  return governed;
}

bool rules::is_disabled() { return policy_key().number(L"Disabled") != 0; }

// One at a time, so that the option's limit of length does not count here.
bool rules::is_excluded_by_policy(const std::filesystem::path& program) {
  return std::ranges::any_of(entries_of(L"Exclusions"), [&](const std::string& entry) {
    Options options = options_for(Profile::kBalanced);
    TextWriter(options.exclude, sizeof options.exclude) << entry;
    return !protects_child(options, to_utf8(program.native()), true, true);
  });
}

}  // namespace secheap
