// Limits on addresses, data and locked memory. What the heap holds idle goes back when the program needs it.
#include <sys/mman.h>
#include <sys/resource.h>

#include <cerrno>

#include "api/runtime.h"
#include "config/active.h"
#include "heap/front/heap.h"
#include "heap/region/region.h"
#include "os/identity.h"
#include "os/linux/proc.h"
#include "os/linux/syscall.h"
#include "os/linux/system.h"
#include "os/metadata.h"
#include "os/system.h"
#include "preload/glibc_chunk.h"
#include "preload/heaps.h"
#include "preload/next.h"
#include "preload/parts.h"
#include "report/status.h"

// The linker's names for the ends of this library's data.
extern "C" [[gnu::visibility("hidden")]] const char __bss_start[], _end[];  // NOLINT

namespace secheap::preload {
namespace {

// With less room than the first, the secure heap's overhead would be a large share of it. With less than the
// second, the heap may grow by the third, which bounds what the program loses.
constexpr size_t kLeastRoom = 64 * kMiB;
constexpr size_t kAmpleRoom = 192 * kMiB;
constexpr size_t kGrowthInLittleRoom = 16 * kMiB;

// Unlike mode(), is_serving() does not start the heap: a sanitizer that is still starting may be the caller.
bool is_serving() { return sealed_mode.value == Mode::kSecure || sealed_mode.value == Mode::kSystem; }

bool has_room(size_t size) {
  if (os::memory_limit() == SIZE_MAX) return true;
  char* trial = os::map(size);
  if (trial != nullptr) os::release(trial, size);
  return trial != nullptr;
}

int after_setting(int result) {
  if (result == 0) reread_limits();
  return result;
}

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

bool set_heap_budget() {
  heap_budget = has_room(kAmpleRoom)   ? SIZE_MAX
                : has_room(kLeastRoom) ? heap::mapped_bytes() + kGrowthInLittleRoom
                                       : 0;
  return heap_budget != 0;
}

bool reread_limits() {
  // The child of a vfork has limits of its own, but its parent's heap.
  if (!is_serving() || os::process_id() != os::noted_process_id() || !os::read_memory_limit()) return false;
  if (os::memory_limit() != SIZE_MAX) release_addresses();
  set_heap_budget();
  return true;
}

bool release_addresses() {
  if (!is_serving() || !heap::release_addresses()) return false;
  if (mode() == Mode::kSystem) drain_system_quarantine();
  return true;
}

bool switch_to_glibc() {
  static constinit std::atomic<bool> has_begun{false};
  // A replaced allocator would take glibc's blocks for its own.
  if (active_options().private_allocators == PrivateAllocators::kReplace && has_known_allocator())
    return false;
  if (!knows_glibcs_layout() || has_begun.exchange(true) || !sealed_mode.unseal())
    return mode() == Mode::kSystem;
  // Slots that `fast` has freed are not wiped, so its check for writes after a free cannot begin now.
  if (active_options().profile == Profile::kFast && sealed_options.unseal()) {
    sealed_options.value.quarantine = 1;
    if (active_options().check_on_reuse == 0) sealed_options.value.wipe_on_free = 1;
    sealed_options.seal();
  }
  prepare_glibc();
  sealed_mode.value = Mode::kSystem;
  sealed_mode.seal();
  heap::release_all();
  announce_fallback(Profile::kCompat, kLacksRoom);
  return true;
}

SECHEAP_EXPORT int setrlimit(int resource, const rlimit* limit) noexcept {
  return after_setting(SECHEAP_NEXT(setrlimit)(resource, limit));
}

SECHEAP_EXPORT int setrlimit64(int resource, const rlimit64* limit) noexcept {
  return after_setting(SECHEAP_NEXT(setrlimit64)(resource, limit));
}

SECHEAP_EXPORT int prlimit(pid_t process, __rlimit_resource resource, const rlimit* limit,
                           rlimit* old) noexcept {
  const int result = SECHEAP_NEXT(prlimit)(process, resource, limit, old);
  return limit == nullptr ? result : after_setting(result);
}

SECHEAP_EXPORT int prlimit64(pid_t process, __rlimit_resource resource, const rlimit64* limit,
                             rlimit64* old) noexcept {
  const int result = SECHEAP_NEXT(prlimit64)(process, resource, limit, old);
  return limit == nullptr ? result : after_setting(result);
}

// The kernel counts all of a process's addresses against the limit on locked memory, and SecHeap's idle ones
// would use it up. So under a tight limit, the program's own memory and its live blocks are locked instead.
SECHEAP_EXPORT int mlockall(int flags) noexcept {
  const int saved_errno = errno;
  const int result = SECHEAP_NEXT(mlockall)(flags);
  if (passes_through() || (result != 0 && errno != ENOMEM)) return result;
  if (result != 0) {
    release_addresses();
    if (SECHEAP_NEXT(mlockall)(flags) != 0) {
      if (!lock_what_is_needed(flags)) return -1;
      if ((flags & MCL_FUTURE) != 0 && SECHEAP_NEXT(mlockall)(flags & ~MCL_CURRENT) != 0) return -1;
    }
  }
  if (reread_limits() && heap_budget == 0) {
    if (mode() == Mode::kSecure) switch_to_glibc();
    if ((flags & MCL_CURRENT) != 0) lock_what_is_needed(flags);
  }
  errno = saved_errno;
  return 0;
}

}  // namespace secheap::preload
