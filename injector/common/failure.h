// Errors travel as exceptions to main, which prints each as one line: "secheap: " and what().
#pragma once

#include <stdexcept>
#include <string>

namespace secheap {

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

}  // namespace secheap
