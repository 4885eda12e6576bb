// mlockall under a tight limit. The kernel counts all of a process's addresses against that limit, and
// SecHeap's idle ones would use it up. So there the program's own memory and its live blocks are locked
// instead.
#include <sys/mman.h>
#include <sys/resource.h>

#include <cerrno>

#include "heap/region/region.h"
#include "os/linux/proc.h"
#include "os/linux/syscall.h"
#include "os/metadata.h"
#include "preload/blocks.h"
#include "preload/limits.h"
#include "preload/next.h"

// The linker's names for the ends of this library's data.
extern "C" [[gnu::visibility("hidden")]] const char __bss_start[], _end[];  // NOLINT

namespace secheap::preload {
namespace {

// Calls visit(start, size, is_needed) for each mapping. False if they cannot be listed.
template <class Visit>
bool for_each_mapping(Visit visit) {
  char buffer[os::Mappings::kBufferSize];
  os::Mappings mappings(buffer);
  for (os::Mapping mapping; mappings.next(mapping);) {
    const bool is_own = heap::owns(mapping.start) || os::is_metadata(mapping.start, mapping.end) ||
                        (mapping.start >= __bss_start && mapping.end <= align_up(_end, os::kPageSize));
    visit(mapping.start, static_cast<size_t>(mapping.end - mapping.start), mapping.is_readable && !is_own);
  }
  return mappings.error() == 0;
}

// False, with nothing changed, if that is too much as well.
bool lock_what_is_needed(int flags) {
  rlimit limit{};
  size_t needed = heap::live_bytes();
  const auto add = [&needed](const char* /*start*/, size_t size, bool is_needed) {
    needed += is_needed ? size : 0;
  };
  if (os::system_call(SYS_prlimit64, 0, RLIMIT_MEMLOCK, nullptr, &limit) != 0 || !for_each_mapping(add) ||
      needed > limit.rlim_cur)
    return false;

  bool is_whole = true;
  const auto lock = [&](const char* start, size_t size) {
    if (os::system_call(SYS_mlock2, start, size, (flags & MCL_ONFAULT) != 0 ? MLOCK_ONFAULT : 0) != 0)
      is_whole = false;
  };
  for_each_mapping([](const char* start, size_t size, bool is_needed) {
    if (!is_needed) os::system_call(SYS_munlock, start, size);
  });
  for_each_mapping([&](const char* start, size_t size, bool is_needed) {
    if (is_needed) lock(start, size);
  });
  const heap::RegionReader reader;
  for (const Owner family : {kMalloc, kNew, kNewArray}) {
    for (Block block = heap::next_block(family, nullptr); block.state == BlockState::kLive;
         block = heap::next_block(family, block.start)) {
      if (block.size != 0) lock(block.start, block.size);
    }
  }
  return is_whole;
}

}  // namespace

SECHEAP_EXPORT int mlockall(int flags) noexcept {
  const int saved_errno = errno;
  const int result = SECHEAP_NEXT(mlockall)(flags);
  if (is_left_alone() || (result != 0 && errno != ENOMEM)) return result;
  if (result != 0) {
    release_addresses();
    if (SECHEAP_NEXT(mlockall)(flags) != 0) {
      if (!lock_what_is_needed(flags)) return -1;
      if ((flags & MCL_FUTURE) != 0 && SECHEAP_NEXT(mlockall)(flags & ~MCL_CURRENT) != 0) return -1;
    }
  }
  if (heed_limits() && heap_budget == 0) {
    if (mode() == Mode::kSecure) step_down();
    if ((flags & MCL_CURRENT) != 0) lock_what_is_needed(flags);
  }
  errno = saved_errno;
  return 0;
}

}  // namespace secheap::preload
