#include "preload/page_calls.h"

#include <sys/mman.h>
#include <sys/shm.h>

#include <cerrno>
#include <cstdarg>

#include "heap/region/altered_pages.h"
#include "os/system.h"
#include "preload/limits.h"
#include "preload/next.h"

namespace secheap::preload {
namespace {

// Makes one of the program's calls through libc's `function`.
template <class Function, class... Arguments>
auto noted(long number, Function* function, Arguments... arguments) {
  note_page_call({number, {os::to_register(arguments)...}});
  return function(arguments...);
}

// Addresses that the heap holds idle may be what a limit lacks.
template <class Map, class... Arguments>
void* map_with_room(long number, Map* map, Arguments... arguments) {
  const int saved_errno = errno;
  void* start = noted(number, map, arguments...);
  if (start != MAP_FAILED || (errno != ENOMEM && errno != EAGAIN)) return start;
  if (!heed_limits() && (os::memory_limit() == SIZE_MAX || !release_addresses())) return start;
  errno = saved_errno;
  return map(arguments...);
}

}  // namespace

void note_page_call(const os::Call& call) {
  const auto pointer = [&call](size_t at) { return pointer_to(static_cast<uintptr_t>(call.arguments[at])); };
  const auto size = [&call](size_t at) { return static_cast<size_t>(call.arguments[at]); };
  switch (call.number) {
    case SYS_madvise:
      if (const auto advice = static_cast<int>(size(2)); advice == MADV_DONTNEED || advice == MADV_WILLNEED)
        break;
      [[fallthrough]];
    case SYS_mprotect:
    case SYS_pkey_mprotect:
    case SYS_mlock:
    case SYS_mlock2:
      return heap::note_altered_pages(pointer(0), size(1));
    case SYS_mmap:
      if ((size(3) & MAP_FIXED) != 0) heap::note_replaced_pages(pointer(0), size(1));
      break;
    case SYS_mremap:
      if ((size(3) & MREMAP_FIXED) != 0) heap::note_replaced_pages(pointer(4), size(2));
      break;
    case SYS_shmat:
      if ((size(2) & SHM_REMAP) != 0) heap::note_replaced_pages(pointer(1), 1);
      break;
    default:
      break;
  }
}

SECHEAP_EXPORT int mprotect(void* start, size_t size, int access) noexcept {
  return noted(SYS_mprotect, SECHEAP_NEXT(mprotect), start, size, access);
}

SECHEAP_EXPORT int pkey_mprotect(void* start, size_t size, int access, int key) noexcept {
  return noted(SYS_pkey_mprotect, SECHEAP_NEXT(pkey_mprotect), start, size, access, key);
}

SECHEAP_EXPORT int madvise(void* start, size_t size, int advice) noexcept {
  return noted(SYS_madvise, SECHEAP_NEXT(madvise), start, size, advice);
}

SECHEAP_EXPORT int mlock(const void* start, size_t size) noexcept {
  return noted(SYS_mlock, SECHEAP_NEXT(mlock), start, size);
}

SECHEAP_EXPORT int mlock2(const void* start, size_t size, unsigned flags) noexcept {
  return noted(SYS_mlock2, SECHEAP_NEXT(mlock2), start, size, flags);
}

SECHEAP_EXPORT void* shmat(int segment, const void* at, int flags) noexcept {
  return noted(SYS_shmat, SECHEAP_NEXT(shmat), segment, at, flags);
}

SECHEAP_EXPORT void* mmap(void* at, size_t size, int access, int flags, int file, off_t offset) noexcept {
  return map_with_room(SYS_mmap, SECHEAP_NEXT(mmap), at, size, access, flags, file, offset);
}

SECHEAP_EXPORT void* mmap64(void* at, size_t size, int access, int flags, int file, off64_t offset) noexcept {
  return map_with_room(SYS_mmap, SECHEAP_NEXT(mmap64), at, size, access, flags, file, offset);
}

SECHEAP_EXPORT void* mremap(void* from, size_t size, size_t new_size, int flags, ...) noexcept {
  va_list more;
  va_start(more, flags);
  void* to = (flags & ~MREMAP_MAYMOVE) != 0 ? va_arg(more, void*) : nullptr;
  va_end(more);
  return map_with_room(SYS_mremap, SECHEAP_NEXT(mremap), from, size, new_size, flags, to);
}

}  // namespace secheap::preload
