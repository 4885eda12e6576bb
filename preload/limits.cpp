#include "preload/limits.h"

#include <sys/mman.h>
#include <sys/resource.h>

#include <cerrno>

#include "api/runtime.h"
#include "config/active.h"
#include "heap/front/lifecycle.h"
#include "os/linux/system.h"
#include "preload/mode.h"
#include "preload/next.h"
#include "preload/system_heap.h"

namespace secheap::preload {
namespace {

bool release_addresses() {
  if (!runtime::is_started() || !heap::release_addresses()) return false;
  if (active_options().heap == HeapChoice::kSystem) drain_system_quarantine();
  return true;
}

int after_setting(int resource, int result) {
  if (result == 0 && resource == RLIMIT_AS) heed_address_limit();
  return result;
}

template <class Map>
void* map_with_room(Map map) {
  const int saved_errno = errno;
  void* start = map();
  if (start != MAP_FAILED || errno != ENOMEM || !heed_address_limit()) return start;
  errno = saved_errno;
  return map();
}

}  // namespace

bool heed_address_limit() {
  return sealed_mode.value != Mode::kIdle && os::read_address_limit() && release_addresses();
}

SECHEAP_EXPORT int setrlimit(int resource, const rlimit* limit) noexcept {
  return after_setting(resource, SECHEAP_NEXT(setrlimit)(resource, limit));
}

SECHEAP_EXPORT int setrlimit64(int resource, const rlimit64* limit) noexcept {
  return after_setting(resource, SECHEAP_NEXT(setrlimit64)(resource, limit));
}

SECHEAP_EXPORT int prlimit(pid_t process, __rlimit_resource resource, const rlimit* limit,
                           rlimit* old) noexcept {
  const int result = SECHEAP_NEXT(prlimit)(process, resource, limit, old);
  return limit == nullptr ? result : after_setting(resource, result);
}

SECHEAP_EXPORT int prlimit64(pid_t process, __rlimit_resource resource, const rlimit64* limit,
                             rlimit64* old) noexcept {
  const int result = SECHEAP_NEXT(prlimit64)(process, resource, limit, old);
  return limit == nullptr ? result : after_setting(resource, result);
}

SECHEAP_EXPORT void* mmap(void* at, size_t size, int access, int flags, int file, off_t offset) noexcept {
  return map_with_room([=] { return SECHEAP_NEXT(mmap)(at, size, access, flags, file, offset); });
}

SECHEAP_EXPORT void* mmap64(void* at, size_t size, int access, int flags, int file, off64_t offset) noexcept {
  return map_with_room([=] { return SECHEAP_NEXT(mmap64)(at, size, access, flags, file, offset); });
}

// The kernel compares all of the process's addresses with the limit, reserved ones too.
SECHEAP_EXPORT int mlockall(int flags) noexcept {
  const int saved_errno = errno;
  int result = SECHEAP_NEXT(mlockall)(flags);
  if (result == 0 || errno != ENOMEM || !release_addresses()) return result;
  errno = saved_errno;
  result = SECHEAP_NEXT(mlockall)(flags);
  if (result != 0 && mode() != Mode::kLeftAlone) heap::warn_of_lock_limit();
  return result;
}

}  // namespace secheap::preload
