#include "os/linux/thread_probe.h"

#include <algorithm>
#include <atomic>
#include <cerrno>

#include "base/bits.h"
#include "os/identity.h"
#include "os/linux/proc_status.h"

namespace secheap::os::thread_probe {
namespace {

constexpr long kIdLimit = 4 << 20;
constexpr long kTriesBetweenCounts = 1024;

struct Known {
  std::atomic<int32_t> id;
  std::atomic<uint32_t> owed;
};

constinit Known known[kMostThreads]{};
constinit long newest = 0;

Known* place_of(long id) {
  Known* found = std::ranges::find_if(known, [id](const Known& thread) { return thread.id == id; });
  return found == std::end(known) ? nullptr : found;
}

// How many are not known, or minus an error. One that ends in between makes that too many, never too few.
long count_missing(long process) {
  uint64_t count = 0;
  const File status = open_about_self("status");
  if (!status.is_open()) return status.descriptor();
  if (read_status_field(status, "\nThreads:\t", count, 10) != Field::kRead) return -ENOENT;
  for (Known& thread : known) {
    const long result = thread.id == 0 ? -ESRCH : system_call(SYS_tgkill, process, thread.id.load(), 0);
    if (result == -ESRCH) {
      thread.id = 0;
    } else if (result != 0) {
      return result;
    } else if (count-- == 0) {
      return -EAGAIN;
    }
  }
  return static_cast<long>(count);
}

}  // namespace

long refresh() {
  const long process = process_id();
  long missing = count_missing(process);
  // In the child of a fork, none is known any more.
  const long start =
      place_of(process) == nullptr ? process : larger(newest - kTriesBetweenCounts / 16, process);
  for (long tries = 1; missing > 0; ++tries) {
    if (tries > 2 * kIdLimit) return EAGAIN;
    // Every second try is for ids that have started over.
    const long id = tries / 2 + (tries % 2 == 1 ? start : 0);
    const long result = system_call(SYS_tgkill, process, id, 0);
    if (result != 0 && result != -ESRCH) return -result;
    const bool is_new = result == 0 && place_of(id) == nullptr;
    if (is_new) {
      Known* vacant = place_of(0);
      if (vacant == nullptr) return EPERM;
      vacant->owed = 0;
      vacant->id = static_cast<int32_t>(newest = id);
    }
    // The thread that was found may be newer than the count.
    if ((is_new && --missing == 0) || tries % kTriesBetweenCounts == 0) missing = count_missing(process);
  }
  return -missing;
}

long thread_at(size_t place) { return known[place].id; }

long send_signal(long id, int number) {
  Known& thread = *place_of(id);
  ++thread.owed;
  const long result = system_call(SYS_tgkill, process_id(), id, number);
  if (result != 0) --thread.owed;
  return result;
}

bool take_signal(long id) {
  Known* thread = newest == 0 ? nullptr : place_of(id);
  if (thread == nullptr || thread->owed == 0) return false;
  --thread->owed;
  return true;
}

}  // namespace secheap::os::thread_probe
