// The bugs that this process has carried on from, and how often. Each has one event in the log, whose count
// is updated in place. Where that cannot be done, and in the system's log, a further event gives the hits
// since the last. Nothing here waits for a lock.
#pragma once

#include "report/verdict.h"

namespace secheap {

// Counts a hit. On a bug's first, it calls `print` and writes the event.
void tally(const Finding& finding, const Verdict& verdict, void (*print)(const Finding&, const Verdict&));

// Writes the hits that the logs do not have yet.
void flush_tallies();

}  // namespace secheap
