// Options as text: KEY=VALUE pairs separated by colons. A value may stand in single or double quotes, within
// which a doubled quote is that quote. Backslashes mean nothing. The profile applies first wherever it
// stands, and of two settings of one key the later wins.
#pragma once

#include <string_view>

#include "base/text.h"
#include "config/options.h"

namespace secheap {

inline constexpr size_t kMaxOptionsText = 8192;

// Takes one line that names the setting and the cause.
using OptionErrorSink = void (*)(void* context, std::string_view message);

// Sets all of `options`. A bad setting goes to `on_error` and changes nothing, and the result is false.
bool parse_options(std::string_view text, Options& options, OptionErrorSink on_error, void* context);

// Whether `text` has a readable setting of that option.
bool sets_option(std::string_view text, const OptionSpec& spec);

// Appends one setting, with the colon and quotes that it needs. `key` holds no colon and no equals sign.
void append_setting(TextWriter& out, std::string_view key, std::string_view value);

// Writes the profile and all that differs from it, so that parse_options gives `options` again.
void write_options(TextWriter& out, const Options& options);

}  // namespace secheap
