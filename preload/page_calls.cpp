// The calls by which a program changes the pages of its own blocks. See heap/region/altered_pages.h.
#include <sys/mman.h>

#include "heap/region/altered_pages.h"
#include "preload/mode.h"
#include "preload/next.h"

namespace secheap::preload {

SECHEAP_EXPORT int mprotect(void* start, size_t size, int access) noexcept {
  heap::note_altered_pages(start, size);
  return SECHEAP_NEXT(mprotect)(start, size, access);
}

SECHEAP_EXPORT int pkey_mprotect(void* start, size_t size, int access, int key) noexcept {
  heap::note_altered_pages(start, size);
  return SECHEAP_NEXT(pkey_mprotect)(start, size, access, key);
}

SECHEAP_EXPORT int madvise(void* start, size_t size, int advice) noexcept {
  const bool lasts = advice != MADV_DONTNEED && advice != MADV_WILLNEED;
  if (lasts) heap::note_altered_pages(start, size);
  return SECHEAP_NEXT(madvise)(start, size, advice);
}

SECHEAP_EXPORT int mlock(const void* start, size_t size) noexcept {
  heap::note_altered_pages(start, size);
  return SECHEAP_NEXT(mlock)(start, size);
}

SECHEAP_EXPORT int mlock2(const void* start, size_t size, unsigned flags) noexcept {
  heap::note_altered_pages(start, size);
  return SECHEAP_NEXT(mlock2)(start, size, flags);
}

}  // namespace secheap::preload
