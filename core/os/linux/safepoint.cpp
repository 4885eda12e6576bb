#include "os/safepoint.h"

#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include <cerrno>
#include <span>

#include "base/bits.h"
#include "os/careful_copy.h"
#include "os/identity.h"
#include "os/linux/pause.h"
#include "os/linux/proc.h"
#include "os/linux/sandbox.h"
#include "os/linux/signals.h"
#include "os/linux/system.h"
#include "os/metadata.h"
#include "os/pages.h"

namespace secheap::os {
namespace {

// PAGEMAP_SCAN, of Linux 6.7, is newer than some of the headers that this builds with.
struct Query {
  uint64_t size = sizeof(Query);
  uint64_t flags = 0;
  uint64_t start = 0;
  uint64_t end = 0;
  uint64_t walked_to = 0;
  uint64_t runs = 0;
  uint64_t capacity = 0;
  uint64_t most_pages = 0;
  uint64_t inverted = 0;
  uint64_t all_of = 0;
  uint64_t any_of = 0;
  uint64_t reported = 0;
};

struct Run {
  uint64_t start;
  uint64_t end;
  uint64_t traits;
};

constexpr auto kScan = _IOWR('f', 16, Query);
constexpr uint64_t kProtectMatches = 1;
enum Trait : uint8_t { kWatched = 1, kWritten = 2, kOfFile = 4, kPresent = 8, kSwapped = 16, kZeroPage = 32 };

// The bits of an entry.
constexpr uint64_t kInMemoryOrSwap = uint64_t{3} << 62;
constexpr uint64_t kFileOrGuard = uint64_t{1} << 61 | uint64_t{1} << 58;

// The buffer is metadata, since it holds the bounds of pages, which a search must not take for the program's
// pointers.
constexpr size_t kBufferSize = 8 * kKiB;
constinit void* buffer = nullptr;

enum class Pages : uint8_t {
  kCopied,   // Of a file: those that the process has written, and so has a copy of.
  kUsed,     // Of other memory: those that are in memory or swapped out.
  kChanged,  // Of those, the ones that are not known to be unwritten.
  kWritten,  // Of those, the ones that a userfaultfd watches. They count as unwritten from now on.
};

// What the kernel tells of this process's pages. A process that has changed its user may not open the file.
File open_page_table() { return {"/proc/thread-self/pagemap", O_RDONLY}; }

// Both ways to read the table return how far they got.
const char* ask_for_runs(const File& table, const char* from, const char* to, Pages pages,
                         RangeVisitor visit) {
  const bool protects = pages == Pages::kWritten;
  // Asking whether a page is a file's makes the kernel look at its record, which takes most of the time.
  const uint64_t unwanted = kZeroPage | (pages == Pages::kCopied ? kOfFile : 0);
  Query query{.flags = protects ? kProtectMatches : 0,
              .end = address_of(to),
              .runs = address_of(buffer),
              .capacity = kBufferSize / sizeof(Run),
              .inverted = unwanted,
              .all_of = unwanted | (protects ? kWritten : 0),
              .any_of = kPresent | kSwapped,
              .reported = kWatched | kWritten};
  while (from < to) {
    query.start = address_of(from);
    const long count = system_call(SYS_ioctl, table.descriptor(), kScan, &query);
    if (count < 0 || query.walked_to <= query.start) break;
    for (const Run& run : std::span(static_cast<const Run*>(buffer), static_cast<size_t>(count))) {
      if (pages != Pages::kChanged || run.traits != kWatched)
        visit(pointer_to(run.start), pointer_to(run.end));
    }
    from = pointer_to(query.walked_to);
  }
  return from;
}

const char* read_entries(const File& table, const char* from, const char* to, RangeVisitor visit) {
  const auto* entries = static_cast<const uint64_t*>(buffer);
  while (from < to) {
    const size_t wanted = smaller(static_cast<size_t>(to - from) / kPageSize * sizeof *entries, kBufferSize);
    const long length = system_call(SYS_pread64, table.descriptor(), buffer, wanted,
                                    address_of(from) / kPageSize * sizeof *entries);
    if (length < static_cast<long>(sizeof *entries)) break;
    const char* run = from;
    for (const uint64_t entry : std::span(entries, static_cast<size_t>(length) / sizeof *entries)) {
      from += kPageSize;
      if ((entry & kInMemoryOrSwap) == 0 || (entry & kFileOrGuard) != 0)
        visit(std::exchange(run, from), from - kPageSize);
    }
    visit(run, from);
  }
  return from;
}

// Where the kernel does not tell, this gives more: at worst the whole range.
void for_each_page_run(const File& table, const char* from, const char* to, Pages pages, RangeVisitor visit) {
  if (table.is_open()) from = read_entries(table, ask_for_runs(table, from, to, pages, visit), to, visit);
  visit(from, to);
}

constexpr int kFaults[] = {SIGSEGV, SIGBUS};
// Without a page table every page has to be read, and each then takes up room in the real one.
constexpr size_t kLargestBlindRead = size_t{64} << 30;

struct State {
  uint64_t mask = 0;
  bool has_mask = false;
  size_t handled_faults = 0;
  SignalAction actions[std::size(kFaults)]{};
  std::atomic<uint64_t> sent_faults{0};
  File pages{-1};
  bool is_in_file = false;  // The range that is being visited.
  char lines[Mappings::kBufferSize]{};
};

constinit State* state = nullptr;

// No other thread runs, so this stands in for the program's handlers unseen.
void on_fault(int number, siginfo_t* info, void* context) {
  if (info->si_code > 0 && end_careful_copy(info->si_addr, context)) return;
  if (info->si_code <= 0) {
    state->sent_faults |= signal_bit(number);
  } else {
    static_cast<void>(exchange_action(number, &state->actions[number == kFaults[0] ? 0 : 1], nullptr));
  }
}

// Only what the sandbox refuses, and a missing /proc, are taken to last.
SafepointFailure failure_for(long error, std::string_view cause) {
  return {cause, error == EPERM || error == EACCES || error == ENOENT || error == ENOSYS};
}

SafepointFailure take_over_faults() {
  const SignalAction ours = SignalAction::of(on_fault);
  for (size_t& at = state->handled_faults; at < std::size(kFaults); ++at) {
    if (!exchange_action(kFaults[at], &ours, &state->actions[at]))
      return {"the system refuses a signal handler", true};
  }
  return {};
}

bool may_hold_pointers(const Mapping& mapping, bool knows_pages) {
#ifdef SECHEAP_THREAD_SANITIZER
  if (static_cast<size_t>(mapping.end - mapping.start) > kLargestBlindRead)
    return false;  // Its shadow memory.
#endif
  if (!mapping.is_readable || !mapping.is_private || mapping.name.starts_with("[v")) return false;
  if (knows_pages || !mapping.name.starts_with('/') || mapping.name.starts_with("/dev/zero")) return true;
  return mapping.is_writable && !mapping.name.starts_with("/dev/");
}

// The write watch is a userfaultfd with asynchronous write protection. The kernel lifts that by itself at a
// page's first write, its own writes included, so no thread ever waits for a handler.
constexpr uint64_t kAsynchronous = 1 << 15 | 1 << 13;  // UFFD_FEATURE_WP_ASYNC and WP_UNPOPULATED.
constexpr long kLowestDescriptor = 48;                 // Out of the way of a program that expects the lowest.

struct Watch {
  long descriptor = -1;
  ino_t inode = 0;
  uint32_t process = 0;
};

// For the length of a WatchedReading.
struct Reading {
  File pages{-1};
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

bool prepare_safepoints() {
  return (state = create<State>()) != nullptr && (buffer = allocate_metadata(kBufferSize)) != nullptr &&
         prepare_pauses();
}

Safepoint::Safepoint(RangeVisitor registers) {
  // The other threads' are in their signal frames. A call keeps no others.
  uintptr_t own[arch::kRegisterCount] = {};
  arch::read_own_registers(own);
  registers(reinterpret_cast<const char*>(own), reinterpret_cast<const char*>(std::end(own)));

  state->has_mask = is_allowed({SYS_rt_sigreturn, {}}) && admit_only_faults(state->mask);
  if (!state->has_mask) {
    failure_ = {"the system refuses to block signals, or to return from one", true};
  } else if (const long error = pause_every_thread(stopped_threads_)) {
    failure_ = failure_for(error, error == ETIMEDOUT ? "a thread does not stop"
                                                     : "the threads cannot be listed in /proc, or signalled");
  } else {
    failure_ = take_over_faults();
    state->pages = open_page_table();
  }
}

Safepoint::~Safepoint() {
  state->pages = File(-1);
  for (size_t& at = state->handled_faults; at != 0; --at) {
    if (!exchange_action(kFaults[at - 1], &state->actions[at - 1], nullptr))
      static_cast<void>(exchange_action(kFaults[at - 1], &state->actions[at - 1], nullptr));
  }
  resume_other_threads();
  if (state->has_mask) restore_signal_mask(state->mask);
  const uint64_t sent = state->sent_faults.exchange(0);
  for (const int number : kFaults) {
    if ((sent & signal_bit(number)) != 0)
      system_call(SYS_tgkill, process_id(), system_call(SYS_gettid), number);
  }
}

void Safepoint::for_each_private_range(RangeVisitor visit) {
  Mappings mappings(state->lines);
  const char* done = nullptr;
  for (Mapping mapping{}; mappings.next(mapping);) {
    if (!may_hold_pointers(mapping, state->pages.is_open())) continue;
    if (!state->pages.is_open() && static_cast<size_t>(mapping.end - mapping.start) > kLargestBlindRead) {
      failure_ = {"a vast mapping would have to be read whole, since /proc's pagemap is closed"};
      return;
    }
    state->is_in_file = mapping.name.starts_with('/');
    if (!is_metadata(mapping.start, mapping.end)) visit(mapping.start, mapping.end);
    done = mapping.end;
  }
  if (mappings.error() != 0 || done == nullptr)
    failure_ = failure_for(mappings.error(), "the mappings cannot be read from /proc");
}

// NOLINTBEGIN(readability-convert-member-functions-to-static): they work only during a safepoint.
void Safepoint::for_each_used_run(const char* from, const char* to, RangeVisitor visit) {
  for_each_page_run(state->pages, from, to, state->is_in_file ? Pages::kCopied : Pages::kUsed, visit);
}

void Safepoint::for_each_changed_run(const char* from, const char* to, RangeVisitor visit) {
  for_each_page_run(state->pages, from, to, Pages::kChanged, visit);
}
// NOLINTEND(readability-convert-member-functions-to-static)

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
  reading->pages = open_page_table();
  reading->has_mask = admit_only_faults(reading->mask);
  is_sound_ = reading->has_mask && reading->pages.is_open() && watch.process == process_id() &&
              has_descriptor() && faults_reach_us();
}

WatchedReading::~WatchedReading() {
  if (reading->has_mask) restore_signal_mask(reading->mask);
  reading->pages = File(-1);
}

bool WatchedReading::take_written_runs(const char* from, const char* to, RangeVisitor visit) const {
  uffdio_register range{{address_of(from), static_cast<uint64_t>(to - from)}, UFFDIO_REGISTER_MODE_WP};
  // Registering also fails if another watch has the range, whose record of writes would mean nothing here.
  if (!is_sound_ || system_call(SYS_ioctl, watch.descriptor, UFFDIO_REGISTER, &range) != 0) return false;
  for_each_page_run(reading->pages, from, to, Pages::kWritten, visit);
  return true;
}

}  // namespace secheap::os
