// Picks the platform's inline part. Each of the two headers defines, in secheap::os:
//
//   kIsWindows          blocks belong to heaps, commits count in full, discarded pages may keep their bytes
//   kMappingBudget      how many guards may each split a mapping
//   thread_state()      this thread's one pointer, null at first; touches neither errno nor the last error
//   set_thread_state()  false if the thread cannot have one
//   held_ranks()        this thread's word for the assertions of os/lock.h, or null if there is none
//   held_locks          counts the locks that this thread holds, where another thread may suspend it
//   is_only_thread()    true only if no other thread exists, or can come without this one starting it
#pragma once

#ifdef _WIN32
#include "os/windows/platform.h"
#else
#include "os/linux/platform.h"
#endif
