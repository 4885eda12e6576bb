// What the alias heap may spend of the process's mappings, and the fallback for when something has run out.
#pragma once

#include <cstddef>
#include <string_view>

namespace secheap::heap::alias {

void start_budget();

// Whether pages are closed by light guards. If not, each run of open pages is a mapping.
bool closes_lightly();

// A free may go on splitting mappings for a while after allocations have had to stop.
enum class Need : bool { kToAllocate, kToFree };

// False, after a fallback, if there are not so many. A negative count gives some back.
bool take_mappings(ptrdiff_t count, Need need);
// The same, without the fallback.
bool try_mappings(ptrdiff_t count, Need need);
void return_mappings(ptrdiff_t count);

// How many times a new view is to be doubled in size, while the process has this many. Larger views cost
// memory, but they keep scattered survivors from pinning a mapping each.
unsigned view_doublings(size_t views);

// From now on `balanced` serves new blocks. Blocks that have an alias keep it.
void fall_back(std::string_view cause);

}  // namespace secheap::heap::alias
