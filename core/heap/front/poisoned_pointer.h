// The use of a pointer that the program has read from a freed block. See quarantine/poison.h.
#pragma once

#include "quarantine/poison.h"

namespace secheap::heap {

// For an address that is near a poison word.
bool report_poisoned_pointer(const void* address, Noticed noticed, uintptr_t instruction);

// Reports a use after free if the address was made from a freed block's poison, and otherwise returns false.
// The program can carry on only from a free or a realloc, which the caller then leaves undone.
SECHEAP_INLINE bool report_if_poisoned(const void* address, Noticed noticed, uintptr_t instruction = 0) {
  return poison_near(address) != 0 && report_poisoned_pointer(address, noticed, instruction);
}

}  // namespace secheap::heap
