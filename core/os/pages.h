// Virtual memory. No call changes errno or the last error. Ranges are whole pages within one reservation.
#pragma once

#include "arch/cpu.h"

namespace secheap::os {

using arch::kPageSize;
// Reservations start at a multiple of this, and their sizes are multiples of it.
inline constexpr size_t kGranule = size_t{64} * 1024;

enum class Access : uint8_t { kNone, kRead, kReadWrite };

// Inaccessible address space, at `hint` if that is not null and is free. Null when there is none.
char* reserve(size_t size, void* hint = nullptr);
// The same, as high as there is room.
char* reserve_high(size_t size);
// As reserve, then commit.
char* map(size_t size, void* hint = nullptr);
// Gives back one whole reservation.
void release(void* start, size_t size);

// Makes reserved pages writable. They read as zero.
[[nodiscard]] bool commit(void* start, size_t size);
// Makes any pages of a reservation writable and zero, as if just committed: whatever protection, advice or
// lock they had is gone.
[[nodiscard]] bool renew(void* start, size_t size);

// Drops pages and makes them inaccessible. The addresses stay reserved.
bool decommit(void* start, size_t size);

// Gives the memory back, and leaves the pages accessible at every moment. True if they now read as zero. If
// not, each reads as zero or as before: Windows promises no more, and Linux refuses locked pages.
bool discard(void* start, size_t size);

// Sets the low bit of one byte for each page that is in memory. False where the system will not tell.
[[nodiscard]] bool find_resident(const void* start, size_t size, uint8_t* pages);

// Keeps the contents.
bool protect(void* start, size_t size, Access access);
// A hint that these pages are about to be written.
void populate(void* start, size_t size);

// Moves the pages of `from` to the start of the range `to`, which becomes committed, without copying. `from`
// stays reserved. False, with nothing changed, where the system cannot.
[[nodiscard]] bool move_pages(void* from, size_t size, void* to, size_t to_size);

// Whether guard() can work without splitting a mapping. Asks the system on each call.
bool has_light_guards();
// Makes committed pages fault; their contents are lost. With `light`, no mapping is split if that is
// possible.
[[nodiscard]] bool guard(void* start, size_t size, bool light);
// Undoes guard() and protect(kNone), and commits the pages if need be.
bool unguard(void* start, size_t size);

}  // namespace secheap::os
