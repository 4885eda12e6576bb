// What linux/ and windows/ each provide. All text is UTF-8.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "config/options.h"

namespace secheap {

// Without the program's own name.
std::vector<std::string> command_arguments(int argc, char** argv);
std::optional<std::string> environment_variable(const std::string& name);

// std::filesystem's own narrow strings are in the ANSI code page on Windows.
std::filesystem::path to_path(std::string_view text);
std::string to_text(const std::filesystem::path& path);

// This program's file, with links resolved.
std::filesystem::path own_path();

enum class Stream { kOutput, kError };
// False if not all of it was written.
bool write_stream(Stream stream, std::string_view text);

// Runs `program`, the last words of this process's command line, and gives its exit code. On Linux it
// replaces this process.
int run_protected(const std::vector<std::string>& program, const Options& options);

// Runs a program from the PATH, without a shell, and gives its standard output. Nothing if it cannot be
// started.
std::optional<std::string> output_of_tool(const std::vector<std::string>& words);

// Passes on this user's events that protected processes could not send to the system's log themselves. Only
// Windows has any: see core/os/windows/event_log.h. Two processes may relay at once, and no event is sent
// twice.
void relay_events();
// Goes on relaying until that process has ended.
void relay_events_for(uint32_t pid);

}  // namespace secheap
