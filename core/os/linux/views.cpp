#include "os/views.h"

#include <sys/mman.h>

#include <charconv>

#include "base/bits.h"
#include "os/linux/file.h"
#include "os/linux/system.h"
#include "os/pages.h"

namespace secheap::os {
namespace {

char* map_anonymous(char* at, size_t size, int access, int flags) {
  const long start = system_call(SYS_mmap, at, size, access, MAP_ANONYMOUS | flags, -1, 0);
  return start < 0 ? nullptr : pointer_to(static_cast<uintptr_t>(start));
}

}  // namespace

Backing create_backing(size_t size) {
  return map_anonymous(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED);
}

void destroy_backing(Backing backing, size_t size) { system_call(SYS_munmap, backing, size); }

bool reserve_at(char* start, size_t size) {
  char* reserved = reserve(size, start);
  if (reserved != start && reserved != nullptr) release(reserved, size);
  return reserved == start;
}

bool split_reservation(char* /*start*/, size_t /*size*/, size_t /*total*/) { return true; }

// Moving no bytes of a shared mapping makes a second one.
bool map_view(Backing backing, char* start, size_t size) {
  return system_call(SYS_mremap, backing, 0, size, MREMAP_MAYMOVE | MREMAP_FIXED, start) >= 0;
}

bool map_private_view(char* start, size_t size) {
  return map_anonymous(start, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE) !=
         nullptr;
}

void retire_range(char* start, size_t size) { decommit(start, size); }

bool open_blank_page(char* page) { return renew(page, kPageSize); }

bool views_take_light_guards() {
  Backing probe = create_backing(kPageSize);
  if (probe == nullptr) return false;
  const bool taken = guard(probe, kPageSize, true);
  destroy_backing(probe, kPageSize);
  return taken;
}

bool remove_light_guards(char* start, size_t size) {
  return system_call(SYS_madvise, start, size, kGuardRemove) == 0;
}

// The pages of one huge page share their bookkeeping, and those that stay mapped somewhere need less of it.
// Other views keep their guards.
void consolidate_view(Backing backing, char* start, size_t size) {
  system_call(SYS_madvise, start, size, kCollapse);
  populate(backing, size);
}

void set_inherited(char* start, size_t size, bool inherited) {
  system_call(SYS_madvise, start, size, inherited ? MADV_DOFORK : MADV_DONTFORK);
}

size_t mapping_limit() {
  size_t limit = 65530;
  char text[24];
  const File file("/proc/sys/vm/max_map_count", O_RDONLY);
  const long length = system_call(SYS_read, file.descriptor(), text, sizeof text);
  if (length > 0) std::from_chars(text, text + length, limit);
  return limit;
}

}  // namespace secheap::os
