#pragma once

#include <cstdint>
#include <string>

namespace secheap::rules {

// The file of a 32-bit shared library that has no code and no symbol. `machine` is an ELF header's.
std::string empty_library(uint16_t machine);

}  // namespace secheap::rules
