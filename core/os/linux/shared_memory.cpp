// A System V segment, marked for removal as soon as it is attached. The kernel then drops it at exec, exit or
// kill, nobody can truncate it, it needs no descriptor and no file system, and the kernel names its maker.
#include "os/shared_memory.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/shm.h>

#include "base/bits.h"
#include "os/linux/syscall.h"

namespace secheap::os {
namespace {

constinit long seccomp_at_start = 0;

long seccomp_mode() { return system_call(SYS_prctl, PR_GET_SECCOMP); }

// Programs need segments too, so half of the system's are left to them.
bool has_segments_to_spare() {
  shminfo limits = {};
  shm_info use = {};
  return system_call(SYS_shmctl, 0, IPC_INFO, &limits) >= 0 &&
         system_call(SYS_shmctl, 0, SHM_INFO, &use) >= 0 &&
         static_cast<uint64_t>(use.used_ids) < limits.shmmni / 2;
}

void* attach_new_segment(void* in_place_of, size_t size) {
  if (!has_segments_to_spare()) return nullptr;
  const long id = system_call(SYS_shmget, IPC_PRIVATE, size, 0600);
  if (id < 0) return nullptr;
  const long address = system_call(SYS_shmat, id, in_place_of, in_place_of != nullptr ? SHM_REMAP : 0);
  system_call(SYS_shmctl, id, IPC_RMID, nullptr);
  return address < 0 ? nullptr : pointer_to(static_cast<uintptr_t>(address));
}

}  // namespace

void* share_memory(const ProcessKey& /*self*/, size_t size) {
  seccomp_at_start = seccomp_mode();
  return attach_new_segment(nullptr, size);
}

bool share_memory_again(void* memory, size_t size) {
  // A program that has sandboxed itself has not allowed for these calls, and its filter may kill.
  if (seccomp_mode() == seccomp_at_start && attach_new_segment(memory, size) != nullptr) return true;
  system_call(SYS_mmap, memory, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
  return false;
}

void share_for_child(const ProcessKey& /*child*/, const void* /*contents*/, size_t /*size*/) {}

}  // namespace secheap::os
