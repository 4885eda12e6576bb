// A sandbox may forbid shared memory, or have a namespace of its own for it. This lies among the library's
// writable data and leads to the status record, for a reader with the right to read the process's memory.
#pragma once

#include <cstdint>

namespace secheap::os {

struct alignas(16) Beacon {
  static constexpr uint64_t kMagic = 0x0170'6165'4863'6553;
  // In the place of an address: the library is loaded, but has no rule, or `children` or `exclude` keeps it
  // out.
  static constexpr uint64_t kIdle = 1;
  static constexpr uint64_t kExcluded = 2;

  uint64_t magic = kMagic;
  volatile uint64_t address = 0;
};

}  // namespace secheap::os
