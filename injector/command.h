// A subcommand, as plain data, and its errors. Only main.cpp knows the library that parses a command line.
#pragma once

#include <functional>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

namespace secheap {

// Errors travel as exceptions to main, which prints each as one line: "secheap: " and what().

inline constexpr int kExitFailure = 1;
inline constexpr int kExitUsage = 2;
inline constexpr int kExitPartial = 3;

// Whatever passes on a program's exit code uses these, as env does.
inline constexpr int kExitOwnFailure = 125;
inline constexpr int kExitCannotRun = 126;
inline constexpr int kExitNotFound = 127;

// A bad command line or setting.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// An error with an exit code of its own. Any other exception gets its command's `failure_code`.
class Failure : public std::runtime_error {
 public:
  Failure(int exit_code, const std::string& message) : std::runtime_error(message), exit_code_(exit_code) {}
  [[nodiscard]] int exit_code() const { return exit_code_; }

 private:
  int exit_code_;
};

struct Parameter {
  enum class Kind {
    kFlag,             // --json
    kValue,            // --name VALUE
    kValues,           // --name VALUE, any number of times
    kOperand,          // PATH
    kOptionalOperand,  // [PATH]
    kOperands,         // [PATH...]
  };
  Kind kind;
  std::string name;  // "--json", or "PATH".
  std::string help;
  std::string value_name = {};
};

// What the user gave, in UTF-8, by the name of each parameter.
struct Arguments {
  std::map<std::string, std::vector<std::string>> given;
  std::vector<std::string> program;  // PROGRAM ARGS..., the last words of the command line.

  [[nodiscard]] bool has(const std::string& name) const { return given.contains(name); }
  [[nodiscard]] std::vector<std::string> values(const std::string& name) const {
    return has(name) ? given.at(name) : std::vector<std::string>{};
  }
  // Empty if it was not given.
  [[nodiscard]] std::string value(const std::string& name) const {
    return has(name) ? given.at(name).back() : "";
  }
};

struct Command {
  // "auto add" is `add` in the group `auto`, which is a command without `run`, listed earlier.
  std::string name;
  std::string summary;
  std::vector<Parameter> parameters = {};
  bool takes_settings = false;  // --profile, --audit and --set: see common/settings.h.
  bool takes_program = false;
  int usage_code = kExitUsage;      // For a UsageError.
  int failure_code = kExitFailure;  // For an exception that names no exit code.
  std::function<int(const Arguments&)> run = {};
};

// In the order of the help.
std::vector<Command> all_commands();

Command status_command();
Command events_command();
Command symbolize_command();
Command selftest_command();
// The commands that only this system has.
std::vector<Command> platform_commands();

}  // namespace secheap
