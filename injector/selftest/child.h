// The short-lived processes of a self-test. linux/ and windows/ each provide these.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace secheap::selftest {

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

}  // namespace secheap::selftest
