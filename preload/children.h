// Children inherit the library through the environment, so each applies `children` and `exclude` to itself.
// Where a program's choice of environment keeps the library but drops its settings, they are added. Where it
// drops the library, an event says so.
#pragma once

#include "config/options.h"
#include "os/linux/syscall.h"

namespace secheap::preload {

// Makes only the calls that the loader makes.
bool is_excluded(const Options& options);

// Notes what a child will need, before the program can change its environment.
void watch_children();

// Makes an execve or execveat that the program asked of `syscall`.
long exec_by_number(os::Call call, long (*make)(const os::Call&));

}  // namespace secheap::preload
