// Runs a program to its end and collects what it did.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace secheap::test {

struct RunOptions {
  std::map<std::string, std::string> environment;  // Added to the test's own.
  std::string input;
  std::filesystem::path directory;
  std::chrono::seconds timeout{120};
};

struct Outcome {
  uint32_t exit_code = 0;  // After a signal, 128 plus its number, as in a shell.
  int signal = 0;          // Always 0 on Windows.
  std::string out;
  std::string err;
};

// Arguments are paths only because a path holds any text in the system's own encoding. The first is looked
// up in PATH. Throws if the program cannot start, or had to be killed at the timeout.
Outcome run(const std::vector<std::filesystem::path>& arguments, const RunOptions& options = {});

}  // namespace secheap::test
