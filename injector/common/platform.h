// What linux/ and windows/ each provide. All text is UTF-8.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "config/options.h"

namespace secheap {

namespace fs = std::filesystem;

// Without the program's own name.
std::vector<std::string> command_arguments(int argc, char** argv);
std::optional<std::string> environment_variable(const std::string& name);

// std::filesystem's own narrow strings are in the ANSI code page on Windows.
fs::path to_path(std::string_view text);
std::string to_text(const fs::path& path);

// This program's file, with links resolved.
fs::path own_path();

enum class Stream { kOutput, kError };
// False if not all of it was written.
bool write_stream(Stream stream, std::string_view text);

// Runs `program`, the last words of this process's command line, and gives its exit code. On Linux it
// replaces this process.
int run_protected(const std::vector<std::string>& program, const Options& options);

// The standard output of a program from the PATH, run without a shell. Nothing if it cannot be started.
std::optional<std::string> output_of_tool(const std::vector<std::string>& words);

// Passes on this user's events that protected processes could not send to the system's log themselves. Only
// Windows has any: see core/os/windows/system.h. Two processes may relay at once, and no event is sent
// twice.
void relay_events();
// Goes on relaying until that process has ended.
void relay_events_for(uint32_t pid);

// Fills the buffer, unless the end comes first, and returns the number of bytes.
using ByteSource = std::function<size_t(std::span<char>)>;

// "-" is standard input. Linux unpacks gzip. Both this and the source throw an error that names the file.
ByteSource open_log(const std::string& file);

// For root or an elevated administrator, the folders in which other accounts keep their logs, if they do.
std::vector<fs::path> other_accounts_log_folders();

// Whether this is a plain file to which no link leads on, as one in another account's folder has to be.
bool is_plain_log(const fs::path& file);

// The short-lived processes of a self-test.

// A misuse that corrupts the system's heap may never end.
inline constexpr unsigned kChildSeconds = 20;

struct ChildResult {
  uint32_t exit_code;  // After a signal, 128 plus its number.
  std::string errors;
};

// Makes children ignore the caller's SECHEAP_OPTIONS, so that each profile is tried as it is shipped.
void forget_inherited_options();

// The option that sends events nowhere.
std::string discarded_log();

// Runs this program again. Several threads may call at once.
ChildResult run_self(std::vector<std::string> arguments);

// In a child: its crash is expected, and is to leave no dump and open no window.
void expect_to_crash();

}  // namespace secheap
