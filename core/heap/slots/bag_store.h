// Where bags come from and go to. An empty bag stays idle for a while, ready for any class; beyond a limit
// its pages go back to the system, and so does a chunk without bags.
#pragma once

#include "heap/slots/bag.h"

namespace secheap::heap {

// A bag with no slot in use. Null when memory has run out.
Bag* obtain_bag(size_t size_class, Random& random, bool& is_new_memory);
void shelve_bag(Bag& bag);

// Gives back the memory of about this many bytes of idle bags, oldest first.
void purge_idle_bags(size_t bytes);

// Checks idle bags for writes, newest first, and lowers `budget` by the bytes read. Waits for no lock.
void check_idle_bags(size_t& budget);

void bag_store_at_fork(os::ForkStep step);

}  // namespace secheap::heap
