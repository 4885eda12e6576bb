#include "quarantine/scrub.h"

#include "base/vector.h"
#include "os/zero.h"

namespace secheap {
namespace {

// From this size on, a block's pages go back to the system while it is held.
constexpr size_t kDiscardSize = 2 * kMiB;

// Reading a page that was given back costs a fault, so the middle of a vast block is passed over.
constexpr size_t kCheckedAtEachEnd = 16 * kMiB;

const char* find_nonzero(const char* bytes, size_t size) {
  if (is_zero(bytes, size)) return nullptr;
  for (size_t at = 0; at < size; ++at) {
    if (bytes[at] != 0) return bytes + at;
  }
  return bytes;
}

}  // namespace

uint32_t scrub(char* bytes, size_t size) {
  if (!wipes_freed_blocks()) return sums_freed_blocks() ? checksum_of(bytes, smaller(size, kDiscardSize)) : kNoChecksum;
  if (size < kDiscardSize) {
    wipe(bytes, size);
  } else {
    os::zero_and_discard(bytes, size);
  }
  return kNoChecksum;
}

const char* find_write(const char* bytes, size_t size, uint32_t checksum) {
  if (!freed_bytes_must_be_zero()) {
    return checksum == kNoChecksum || checksum == checksum_of(bytes, smaller(size, kDiscardSize)) ? nullptr : bytes;
  }
  if (size <= 2 * kCheckedAtEachEnd) return find_nonzero(bytes, size);
  const char* found = find_nonzero(bytes, kCheckedAtEachEnd);
  return found != nullptr ? found : find_nonzero(bytes + size - kCheckedAtEachEnd, kCheckedAtEachEnd);
}

}  // namespace secheap
