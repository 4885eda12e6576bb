// What the scenarios share. Each is a function that the program's first argument names.
#pragma once

#include <cstdint>
#include <string>

namespace secheap::test {

// Ends the process with code 1 and the message, unless the condition holds.
void require(bool condition, const std::string& message);

// Starts a part of standard error that the test reads by itself.
void begin_section(const std::string& title);

// All violations so far, also those that audit mode kept silent about.
uint64_t violations();

// A library's function, or null. The empty name is the C runtime that this program uses.
void* find_function(const std::string& library, const std::string& name);

void try_copies(const std::string& library);

}  // namespace secheap::test
