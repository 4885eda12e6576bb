// Reads the unwind tables of loaded modules. No content of a table makes these functions fault.
#pragma once

#include "os/frame_rules.h"
#include "os/linux/syscall.h"
#include "os/pages.h"

namespace secheap::os {

// Memory that unwind tables lead to. The tables may be wrong, and a fault ends a thread that blocks SIGSEGV,
// so the kernel is asked about each page before it is read.
class CheckedMemory {
 public:
  CheckedMemory() = default;
  // The caller knows that the words from `low` up to `high` can be read.
  CheckedMemory(uintptr_t low, uintptr_t high) : low_(low), starts_(high - low - 7) {}

  // Whether the word at `address` can be read.
  SECHEAP_INLINE bool has_word(uintptr_t address) { return address - low_ < starts_ || has(address, 8); }

  SECHEAP_NOINLINE bool has(uintptr_t address, size_t size) {
    if (address + size < address) return false;
    for (uintptr_t page = align_down(address, kPageSize); page < address + size; page += kPageSize) {
      if (page != last_page_ && !is_readable(pointer_to(page))) return false;
      last_page_ = page;
    }
    return true;
  }

 private:
  uintptr_t low_ = 0;
  size_t starts_ = 0;
  uintptr_t last_page_ = 1;
};

// The row for the frame that `pc` returns into. False if no sound table covers the call.
bool read_unwind_row(uintptr_t pc, UnwindRow& row);

}  // namespace secheap::os
