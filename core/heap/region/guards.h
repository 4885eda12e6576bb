// Guard pages. Where each one splits a mapping, they are drawn from a budget, of which the random ones may
// use only a part.
#pragma once

#include <cstddef>
#include <cstdint>

namespace secheap::heap {

enum class GuardNeed : uint8_t { kRandom, kRequired };

void start_guards();

// Whether there are guards that split no mapping, and whether it is their turn.
bool guards_are_light();
bool next_guard_is_light();

// Draws one from the budget. False if guards are off, or the budget is spent.
bool take_guard(GuardNeed need);
void return_guards(size_t count);

// Turns committed pages into a guard, and adds what it drew from the budget to `drawn`.
bool place_guard(char* start, size_t size, GuardNeed need, size_t& drawn);

}  // namespace secheap::heap
