#include "quarantine/scrub.h"

#include "base/vector.h"
#include "os/zero.h"

namespace secheap {
namespace {

// From this size on, a block's pages go back to the system while it is held.
constexpr size_t kDiscardSize = 2 * kMiB;

uint32_t checksum_of(const char* bytes, size_t size) {
  uint64_t sum = size;
  const auto mix = [&sum](uint64_t word) { sum = std::rotl((sum ^ word) * 0x9E3779B97F4A7C15, 29); };
  size = smaller(size, kDiscardSize);
  size_t at = 0;
  for (; at + 8 <= size; at += 8) mix(load_word(bytes + at));
  for (; at < size; ++at) mix(static_cast<unsigned char>(bytes[at]));
  return static_cast<uint32_t>(sum ^ (sum >> 32)) | 1;
}

// Calls `edge` for the two ends that share a page with other memory, and `pages` for what lies between.
template <class Edge, class Pages>
void split_at_pages(const char* bytes, size_t size, Edge edge, Pages pages) {
  char* start = pointer_to(address_of(bytes));
  char* first = align_up(start, os::kPageSize);
  char* last = align_down(start + size, os::kPageSize);
  edge(start, static_cast<size_t>(first - start));
  pages(first, static_cast<size_t>(last - first));
  edge(last, static_cast<size_t>(start + size - last));
}

const char* find_nonzero(const char* bytes, size_t size) {
  if (is_zero(bytes, size)) return nullptr;
  for (size_t at = 0; at < size; ++at) {
    if (bytes[at] != 0) return bytes + at;
  }
  return bytes;
}

}  // namespace

uint32_t scrub(char* bytes, size_t size) {
  if (!wipes_freed_blocks()) return sums_freed_blocks() ? checksum_of(bytes, size) : kNoChecksum;
  if (size < kDiscardSize) {
    wipe(bytes, size);
  } else {
    split_at_pages(bytes, size, wipe, os::zero_and_discard);
  }
  return kNoChecksum;
}

const char* find_write(const char* bytes, size_t size, uint32_t checksum) {
  if (!freed_bytes_must_be_zero()) {
    return checksum == kNoChecksum || checksum == checksum_of(bytes, size) ? nullptr : bytes;
  }
  if (size < kDiscardSize) return find_nonzero(bytes, size);
  const char* found = nullptr;
  const auto search = [&found](const char* part, size_t part_size) {
    if (found == nullptr) found = find_nonzero(part, part_size);
  };
  split_at_pages(bytes, size, search, [&](char* pages, size_t bytes_in_pages) {
    os::for_each_resident_run(pages, bytes_in_pages, search);
  });
  return found;
}

}  // namespace secheap
