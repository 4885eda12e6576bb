#include "preload/limits.h"

#include <sys/resource.h>

#include "api/runtime.h"
#include "config/active.h"
#include "heap/front/heap.h"
#include "os/identity.h"
#include "os/linux/system.h"
#include "os/system.h"
#include "preload/glibc_chunk.h"
#include "preload/next.h"
#include "preload/private/allocators.h"
#include "preload/system_heap.h"
#include "report/status.h"

namespace secheap::preload {
namespace {

// With less room than the first, the secure heap's overhead would be a large share of it. With less than the
// second, the heap may grow by the third, which bounds what the program loses.
constexpr size_t kLeastRoom = 64 * kMiB;
constexpr size_t kAmpleRoom = 192 * kMiB;
constexpr size_t kGrowthInLittleRoom = 16 * kMiB;

// This does not start the heap: a sanitizer that is still starting may be the caller.
bool is_serving() { return sealed_mode.value == Mode::kSecure || sealed_mode.value == Mode::kSystem; }

bool has_room(size_t size) {
  if (os::memory_limit() == SIZE_MAX) return true;
  char* trial = os::map(size);
  if (trial != nullptr) os::release(trial, size);
  return trial != nullptr;
}

int after_setting(int result) {
  if (result == 0) heed_limits();
  return result;
}

}  // namespace

bool set_heap_budget() {
  heap_budget = has_room(kAmpleRoom)   ? SIZE_MAX
                : has_room(kLeastRoom) ? heap::mapped_bytes() + kGrowthInLittleRoom
                                       : 0;
  return heap_budget != 0;
}

bool heed_limits() {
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

bool step_down() {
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

}  // namespace secheap::preload
