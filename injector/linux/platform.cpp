#include <cstdio>
#include <cstdlib>

#include "common/platform.h"
#include "common/settings.h"

namespace secheap {

std::vector<std::string> command_arguments(int argc, char** argv) {
  return {argv + (argc > 0 ? 1 : 0), argv + argc};
}

std::optional<std::string> environment_variable(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  return value == nullptr ? std::nullopt : std::optional<std::string>(value);
}

fs::path to_path(std::string_view text) { return text; }
std::string to_text(const fs::path& path) { return path.string(); }

fs::path own_path() { return fs::read_symlink("/proc/self/exe"); }

bool write_stream(Stream stream, std::string_view text) {
  std::FILE* file = stream == Stream::kOutput ? stdout : stderr;
  return std::fwrite(text.data(), 1, text.size(), file) == text.size() && std::fflush(file) == 0;
}

// Linux has no events to relay, no commands of its own and no Group Policy.
void relay_events() {}
void relay_events_for(uint32_t /*pid*/) {}
std::vector<Command> platform_commands() { return {}; }

EffectiveRule under_policy(std::string_view settings) { return {valid_options_in(settings)}; }

}  // namespace secheap
