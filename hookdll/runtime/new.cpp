// Detours calls new and delete while other threads are suspended, perhaps inside a heap. So these take no
// lock: small objects come from a lock-free list of cells, and the rest straight from the system.
#include <windows.h>

#include <new>

#include "base/bits.h"
#include "os/pages.h"

namespace {

using secheap::os::kGranule;

constexpr size_t kCellSize = 64;

constinit SLIST_HEADER free_cells = {};

void* take(size_t size) {
  if (size > kCellSize) return secheap::os::map(size);
  if (void* cell = InterlockedPopEntrySList(&free_cells)) return cell;
  char* cells = secheap::os::map(kGranule);
  if (cells == nullptr) return nullptr;
  // The first cell stays unused, so that only large objects start a granule.
  for (size_t offset = 2 * kCellSize; offset < kGranule; offset += kCellSize) {
    InterlockedPushEntrySList(&free_cells, reinterpret_cast<SLIST_ENTRY*>(cells + offset));
  }
  return cells + kCellSize;
}

void give_back(void* object) {
  if (secheap::address_of(object) % kGranule != 0) {
    InterlockedPushEntrySList(&free_cells, static_cast<SLIST_ENTRY*>(object));
  } else if (object != nullptr) {
    secheap::os::release(object, 0);
  }
}

}  // namespace

void* operator new(size_t size) { return take(size); }
void* operator new[](size_t size) { return take(size); }
void operator delete(void* object) noexcept { give_back(object); }
void operator delete[](void* object) noexcept { give_back(object); }
void operator delete(void* object, size_t /*size*/) noexcept { give_back(object); }
void operator delete[](void* object, size_t /*size*/) noexcept { give_back(object); }
