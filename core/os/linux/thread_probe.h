// Finds the process's threads where a sandbox hides their list, but tells their number. It tries ids with the
// null signal. The kernel gives them out in rising order, so few have to be tried.
#pragma once

#include <cstddef>

namespace secheap::os::thread_probe {

inline constexpr size_t kMostThreads = 1024;

// Zero, or the error that has kept some from being found. One thread at a time.
long refresh();
// Zero for a vacant place. The caller is among them.
long thread_at(size_t place);

// Such a sandbox also forbids a signal that carries a value. So these count which of them are SecHeap's.
long send_signal(long id, int number);
// In the handler: true if the thread was owed one.
bool take_signal(long id);

}  // namespace secheap::os::thread_probe
