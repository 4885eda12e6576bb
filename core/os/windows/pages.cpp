#include "os/pages.h"

#include <cstring>

#include "os/placement.h"
#include "os/windows/ntdll.h"

namespace secheap::os {
namespace {

char* allocate_pages(void* start, SIZE_T size, ULONG type) {
  const NTSTATUS status =
      NtAllocateVirtualMemory(GetCurrentProcess(), &start, 0, &size, type, PAGE_READWRITE);
  return status >= 0 ? static_cast<char*>(start) : nullptr;
}

char* place(size_t size, void* hint, ULONG type) {
  char* start = hint != nullptr ? allocate_pages(hint, size, type) : nullptr;
  if (start == nullptr) start = allocate_pages(nullptr, size, type);
  count_own_memory(start, static_cast<ptrdiff_t>(size));
  return start;
}

bool free_pages(void* start, SIZE_T size, ULONG type) {
  return NtFreeVirtualMemory(GetCurrentProcess(), &start, &size, type) >= 0;
}

}  // namespace

char* reserve(size_t size, void* hint) { return place(size, hint, MEM_RESERVE); }

char* reserve_high(size_t size) { return place(size, nullptr, MEM_RESERVE | MEM_TOP_DOWN); }

char* map(size_t size, void* hint) { return place(size, hint, MEM_RESERVE | MEM_COMMIT); }

void release(void* start, size_t size) {
  free_pages(start, 0, MEM_RELEASE);
  count_own_memory(start, -static_cast<ptrdiff_t>(size));
}

bool commit(void* start, size_t size) {
  return size == 0 || allocate_pages(start, size, MEM_COMMIT) != nullptr;
}

// To Windows, size 0 means the whole reservation.
bool decommit(void* start, size_t size) { return size == 0 || free_pages(start, size, MEM_DECOMMIT); }

bool renew(void* start, size_t size) { return decommit(start, size) && commit(start, size); }

bool discard(void* start, size_t size) {
  if (size != 0) allocate_pages(start, size, MEM_RESET);
  return false;
}

bool find_resident(const void* /*start*/, size_t /*size*/, uint8_t* /*pages*/) { return false; }

bool protect(void* start, size_t size, Access access) {
  constexpr ULONG kProtections[] = {PAGE_NOACCESS, PAGE_READONLY, PAGE_READWRITE};
  SIZE_T length = size;
  ULONG previous = 0;
  return size == 0 || NtProtectVirtualMemory(GetCurrentProcess(), &start, &length,
                                             kProtections[static_cast<size_t>(access)], &previous) >= 0;
}

// Windows can prefetch only pages that are on disk.
void populate(void* /*start*/, size_t /*size*/) {}

bool move_pages(void* /*from*/, size_t /*size*/, void* /*to*/, size_t /*to_size*/) { return false; }

bool has_light_guards() { return false; }

// A decommitted page faults, and does not count against the commit limit.
bool guard(void* start, size_t size, bool /*light*/) { return decommit(start, size); }

bool unguard(void* start, size_t size) {
  // Pages of a mapped view cannot be committed again, and reserved ones cannot be protected.
  return protect(start, size, Access::kReadWrite) ||
         (commit(start, size) && protect(start, size, Access::kReadWrite));
}

}  // namespace secheap::os
