// What happens to the bytes of a freed block, and how a later write to them is found. They are wiped, and
// must stay zero. Where wiping is off, as in audit mode, they stay as they are and a checksum stands in.
#pragma once

#include "base/bits.h"
#include "config/active.h"

namespace secheap {

inline bool wipes_freed_blocks() { return active_options().wipe_on_free != 0 && !is_auditing(); }
inline bool sums_freed_blocks() { return active_options().check_on_reuse != 0 && !wipes_freed_blocks(); }
inline bool freed_bytes_must_be_zero() {
  return active_options().check_on_reuse != 0 && wipes_freed_blocks();
}

// Stands for a block whose checksum is not known. Any contents pass.
inline constexpr uint32_t kNoChecksum = 0;

// Returns the checksum that find_write needs.
uint32_t scrub(char* bytes, size_t size);

// The first byte that was written since scrub(), or the first byte of all if only the checksum tells.
// Null if there is none, or the check is off.
const char* find_write(const char* bytes, size_t size, uint32_t checksum);

}  // namespace secheap
