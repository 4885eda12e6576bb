// A System V segment, marked for removal as soon as it is attached. The kernel then drops it at exec, exit or
// kill, nobody can truncate it, it needs no descriptor and no file system, and the kernel names its maker.
#include "os/shared_memory.h"

#include <sys/mman.h>
#include <sys/shm.h>

#include "base/bits.h"
#include "base/text.h"
#include "os/linux/file.h"
#include "os/linux/sandbox.h"
#include "os/linux/syscall.h"
#include "os/linux/system.h"
#include "os/pages.h"

namespace secheap::os {
namespace {

[[gnu::used]] constinit RecordLocator locator;  // Only another process reads it.

// Programs need segments too, so half of the system's are left to them.
bool has_segments_to_spare() {
  shminfo limits = {};
  shm_info use = {};
  return system_call(SYS_shmctl, 0, IPC_INFO, &limits) >= 0 &&
         system_call(SYS_shmctl, 0, SHM_INFO, &use) >= 0 &&
         static_cast<uint64_t>(use.used_ids) < limits.shmmni / 2;
}

void* attach_new_segment(void* in_place_of, size_t size) {
  // A segment that could be made but not removed would outlive the process.
  if (!is_allowed({SYS_shmctl, {0, IPC_RMID}}) || !has_segments_to_spare()) return nullptr;
  const long id = system_call(SYS_shmget, IPC_PRIVATE, size, 0600);
  if (id < 0) return nullptr;
  const long address = system_call(SYS_shmat, id, in_place_of, in_place_of != nullptr ? SHM_REMAP : 0);
  system_call(SYS_shmctl, id, IPC_RMID, nullptr);
  return address < 0 ? nullptr : pointer_to(static_cast<uintptr_t>(address));
}

}  // namespace

void* share_memory(const ProcessKey& /*self*/, size_t size) { return attach_new_segment(nullptr, size); }

Sharing share_memory_again(void* memory, size_t size) {
  if (attach_new_segment(memory, size) != nullptr) return Sharing::kShared;
  return renew(memory, size) ? Sharing::kPrivate : Sharing::kWithParent;
}

void set_record_locator(const void* memory) { locator.address = address_of(memory); }

void share_for_child(const ProcessKey& /*child*/, const void* /*contents*/, size_t /*size*/) {}

std::span<char> open_shared_memory(std::string_view name) {
  Text<kPathCapacity> path;
  const File file((path << name).c_str(), O_RDWR | O_NOFOLLOW | O_NONBLOCK);
  struct stat status = {};
  if (!file.describe(status) || !S_ISREG(status.st_mode)) return {};
  const long address = system_call(SYS_mmap, nullptr, status.st_size, PROT_READ | PROT_WRITE, MAP_SHARED,
                                   file.descriptor(), 0);
  if (address < 0) return {};
  return {pointer_to(static_cast<uintptr_t>(address)), static_cast<size_t>(status.st_size)};
}

}  // namespace secheap::os
