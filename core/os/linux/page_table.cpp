#include "os/linux/page_table.h"

#include <sys/ioctl.h>

#include <span>

#include "base/bits.h"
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

// Its runs are the bounds of pages, which a search must not take for the program's pointers.
constexpr size_t kBufferSize = 8 * kKiB;
constinit void* buffer = nullptr;

}  // namespace

bool PageTable::prepare() { return (buffer = allocate_metadata(kBufferSize)) != nullptr; }

const char* PageTable::ask_for_runs(const char* from, const char* to, Pages pages, RangeVisitor visit) const {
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
    const long count = system_call(SYS_ioctl, file_.descriptor(), kScan, &query);
    if (count < 0 || query.walked_to <= query.start) break;
    for (const Run& run : std::span(static_cast<const Run*>(buffer), static_cast<size_t>(count))) {
      if (pages != Pages::kChanged || run.traits != kWatched)
        visit(pointer_to(run.start), pointer_to(run.end));
    }
    from = pointer_to(query.walked_to);
  }
  return from;
}

const char* PageTable::read_entries(const char* from, const char* to, RangeVisitor visit) const {
  const auto* entries = static_cast<const uint64_t*>(buffer);
  while (from < to) {
    const size_t wanted = smaller(static_cast<size_t>(to - from) / kPageSize * sizeof *entries, kBufferSize);
    const long length = system_call(SYS_pread64, file_.descriptor(), buffer, wanted,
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

void PageTable::for_each_run(const char* from, const char* to, Pages pages, RangeVisitor visit) const {
  if (is_open()) from = read_entries(ask_for_runs(from, to, pages, visit), to, visit);
  visit(from, to);
}

}  // namespace secheap::os
