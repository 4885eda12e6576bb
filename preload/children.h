// Children inherit the library through the environment, so each applies `children` and `exclude` to itself.
// A program's own choice of environment is never changed. Where it drops the library, an event says so.
#pragma once

#include "config/options.h"

namespace secheap::preload {

bool is_excluded(const Options& options);

// Notes what a child will need, before the program can change its environment.
void watch_children();

}  // namespace secheap::preload
