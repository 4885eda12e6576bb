// What only Linux has or needs of os/system.h.
#pragma once

#include "base/random.h"

namespace secheap::os {

// Advice for madvise that is newer than some of the headers that this builds with.
inline constexpr int kCollapse = 25;
inline constexpr int kGuardInstall = 102;
inline constexpr int kGuardRemove = 103;

// For a process's first thread. The noted id stands in where getpid is refused, and tells a process from the
// child of its vfork.
// At the start libc may not be asked: a sanitizer that is still starting stands in front of its functions.
void note_process_id();
void note_process_id_in_child();
uint32_t noted_process_id();

// For a program that later shuts itself off from /proc.
void note_host_name();

// Reads the limits anew, for memory_limit(). True if that has changed.
bool read_memory_limit();

// After a fork, each side takes one of these for os::entropy, and so neither can work out the other's draws.
// That needs no system call, which a sandbox might forbid.
struct ForkKeys {
  Random::Key parent;
  Random::Key child;
};
ForkKeys draw_fork_keys();
void rekey_process(const Random::Key& key);

// For a mask that SecHeap has changed. The program must get it back, so a failure gets a second try.
void restore_signal_mask(uint64_t mask);

}  // namespace secheap::os
