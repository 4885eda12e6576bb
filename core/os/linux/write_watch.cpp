// A userfaultfd with asynchronous write protection. The kernel lifts that by itself at a page's first write,
// its own writes included, so no thread ever waits for a handler.
#include "os/write_watch.h"

#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "os/identity.h"
#include "os/linux/page_table.h"
#include "os/linux/signal_action.h"
#include "os/linux/system.h"
#include "os/metadata.h"

namespace secheap::os {
namespace {

constexpr uint64_t kAsynchronous = 1 << 15 | 1 << 13;  // UFFD_FEATURE_WP_ASYNC and WP_UNPOPULATED.
constexpr long kLowestDescriptor = 48;                 // Out of the way of a program that expects the lowest.

struct Watch {
  long descriptor = -1;
  ino_t inode = 0;
  uint32_t process = 0;
};

// For the length of a WatchedReading.
struct Reading {
  PageTable pages;
  uint64_t mask = 0;
  bool has_mask = false;
};

constinit Watch watch;
constinit Reading* reading = nullptr;

// Zero if there is no such descriptor.
ino_t inode_of(long descriptor) {
  struct stat status = {};
  return system_call(SYS_newfstatat, descriptor, "", &status, AT_EMPTY_PATH) == 0 ? status.st_ino : 0;
}

// The program may have closed it, and used its number again.
bool has_descriptor() { return watch.descriptor >= 0 && inode_of(watch.descriptor) == watch.inode; }

bool faults_reach_us() {
  SignalAction action{};
  return exchange_action(SIGSEGV, nullptr, &action) && action.handler != nullptr &&
         action.handler == fault_handler.load();
}

}  // namespace

bool start_write_watch() {
  if (reading == nullptr) reading = create<Reading>();
  if (reading == nullptr || !faults_reach_us()) return false;
  const File made(system_call(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY));
  uffdio_api api{UFFD_API, kAsynchronous};
  const ino_t inode = inode_of(made.descriptor());
  if (inode == 0 || system_call(SYS_ioctl, made.descriptor(), UFFDIO_API, &api) != 0) return false;
  watch = {system_call(SYS_fcntl, made.descriptor(), F_DUPFD_CLOEXEC, kLowestDescriptor), inode,
           process_id()};
  return watch.descriptor >= 0;
}

void end_write_watch() {
  if (has_descriptor()) system_call(SYS_close, watch.descriptor);
  watch = {};
}

WatchedReading::WatchedReading() {
  reading->pages = PageTable::open();
  reading->has_mask = admit_only_faults(reading->mask);
  is_sound_ = reading->has_mask && reading->pages.is_open() && watch.process == process_id() &&
              has_descriptor() && faults_reach_us();
}

WatchedReading::~WatchedReading() {
  if (reading->has_mask) restore_signal_mask(reading->mask);
  reading->pages = {};
}

bool WatchedReading::take_written_runs(const char* from, const char* to, RangeVisitor visit) const {
  uffdio_register range{{address_of(from), static_cast<uint64_t>(to - from)}, UFFDIO_REGISTER_MODE_WP};
  // This also fails if another watch has the range, whose word on the pages would mean nothing here.
  if (!is_sound_ || system_call(SYS_ioctl, watch.descriptor, UFFDIO_REGISTER, &range) != 0) return false;
  reading->pages.for_each_run(from, to, PageTable::Pages::kWritten, visit);
  return true;
}

}  // namespace secheap::os
