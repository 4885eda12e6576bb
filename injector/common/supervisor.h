// The command's side of core/report/supervisors.h.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "config/options.h"
#include "report/supervisors.h"

namespace secheap {

inline constexpr char kSupervisorsVariable[] = "SECHEAP_SUPERVISORS";

// Zeroed memory, which os::open_shared_memory() opens by `name` until the last owner of `start` is gone.
struct NamedMemory {
  std::string name;
  std::shared_ptr<void> start;
};

class Supervisor {
 public:
  // With `prints_reports`, the reports come here to get their source lines.
  Supervisor(std::optional<int> error_code, bool prints_reports);
  ~Supervisor() { finish(); }
  Supervisor(const Supervisor&) = delete;
  Supervisor& operator=(const Supervisor&) = delete;

  // The variable's value for the program: this supervisor, and then those of this process.
  [[nodiscard]] const std::string& names() const { return names_; }
  [[nodiscard]] bool prints_reports() const { return prints_reports_; }

  // Starts a thread, if there are reports to print.
  void start();
  // Prints the last reports, and removes the inbox. Gives the exit code that replaces the program's, if any.
  std::optional<int> finish();

 private:
  void print_waiting_reports() const;

  std::optional<int> error_code_;
  bool prints_reports_;
  std::string names_;
  std::shared_ptr<Inbox> inbox_;
  std::atomic<bool> is_ending_ = false;
  std::thread printer_;
};

// What linux/ and windows/ each provide.

// `secret` is a name that nobody can guess.
NamedMemory make_named_memory(const std::string& secret, size_t size);

// As run_protected(), but this process stays, calls start() and finish(), and then ends as the program did.
int run_supervised(const std::vector<std::string>& program, const Options& options, Supervisor& supervisor);

}  // namespace secheap
