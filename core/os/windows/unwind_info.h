// The tables by which x64 code is unwound. Nothing here faults, whatever they say.
#pragma once

#include "os/frame_rules.h"
#include "os/windows/ntdll.h"

namespace secheap::os {

// For a return address. Code that is in no module gets kUnusual, since nothing tells when it goes.
FrameRule read_frame_rule(uintptr_t pc);

// Says whether memory can be read, and remembers the last range that could.
class ReadCheck {
 public:
  bool allows(const void* start, size_t size);

 private:
  uintptr_t start_ = 0;
  size_t size_ = 0;
};

// For the frames that no FrameRule describes. The system's unwinder trusts the tables, and faults with them.
class Unwinder {
 public:
  explicit Unwinder(const CONTEXT& context);

  // The next caller's return address. Zero after the last, and where the tables lead off the stack.
  uintptr_t step();

  // For each table of a function, and then for each of its codes.
  bool begin(unsigned frame_register, unsigned frame_offset, bool is_in_prolog);
  bool undo(unsigned operation, unsigned argument, int64_t size);

 private:
  bool load(uintptr_t address, uintptr_t& word) const;

  uintptr_t registers_[16];
  uintptr_t pc_;
  uintptr_t frame_ = 0;
  uintptr_t stack_start_;
  uintptr_t stack_end_ = 0;
  bool has_returned_ = false;
  ReadCheck tables_;
};

}  // namespace secheap::os
