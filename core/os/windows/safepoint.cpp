#include "os/safepoint.h"

#include "arch/abi.h"
#include "base/bits.h"
#include "os/careful_copy.h"
#include "os/metadata.h"
#include "os/windows/ntdll.h"
#include "os/windows/threads.h"

namespace secheap::os {
namespace {

constexpr DWORD kWritable = PAGE_READWRITE | PAGE_EXECUTE_READWRITE | PAGE_WRITECOPY | PAGE_EXECUTE_WRITECOPY;
constexpr DWORD kReadable = kWritable | PAGE_READONLY | PAGE_EXECUTE_READ;
constexpr DWORD kCopyOnWrite = PAGE_WRITECOPY | PAGE_EXECUTE_WRITECOPY;
// The last two are for devices.
constexpr DWORD kNotToBeTouched = PAGE_GUARD | PAGE_NOCACHE | PAGE_WRITECOMBINE;

struct State {
  alignas(kCacheLine) char context[8 * kKiB];
  SuspendedThreads threads;
  DWORD error;
  bool has_mutex;
};

constinit State* state = nullptr;

// Also waits for the suspension to take effect.
bool read_registers(HANDLE thread, RangeVisitor visit) {
  std::memset(state->context, 0, sizeof state->context);
  arch::Context* context = arch::make_whole_context(state->context, sizeof state->context);
  if (context == nullptr || GetThreadContext(thread, context) == FALSE) return false;
  visit(state->context, std::end(state->context));
  return true;
}

// The program may have sealed pages of a module's data. A module's headers are as the loader has checked
// them.
bool overlaps_writable_section(const MEMORY_BASIC_INFORMATION& region) {
  const auto* base = static_cast<const char*>(region.AllocationBase);
  const auto read = [](const char* from, auto& to) {
    return copy_carefully(reinterpret_cast<char*>(&to), from, sizeof to);
  };
  LONG offset = 0;
  IMAGE_FILE_HEADER file{};
  if (!read(base + offsetof(IMAGE_DOS_HEADER, e_lfanew), offset) || offset < 0 ||
      !read(base + offset + sizeof(DWORD), file))
    return false;
  const char* sections = base + offset + sizeof(DWORD) + sizeof file + file.SizeOfOptionalHeader;
  const uintptr_t start = address_of(region.BaseAddress) - address_of(base);
  IMAGE_SECTION_HEADER section{};
  for (size_t at = 0; at < file.NumberOfSections && read(sections + at * sizeof section, section); ++at) {
    if ((section.Characteristics & IMAGE_SCN_MEM_WRITE) != 0 &&
        section.VirtualAddress < start + region.RegionSize &&
        start < uintptr_t{section.VirtualAddress} + section.Misc.VirtualSize)
      return true;
  }
  return false;
}

bool may_hold_pointers(const MEMORY_BASIC_INFORMATION& region) {
  if (region.State != MEM_COMMIT || (region.Protect & kReadable) == 0 ||
      (region.Protect & kNotToBeTouched) != 0)
    return false;
  if (region.Type == MEM_MAPPED) return ((region.AllocationProtect | region.Protect) & kCopyOnWrite) != 0;
  return region.Type == MEM_PRIVATE || (region.Protect & kWritable) != 0 || overlaps_writable_section(region);
}

}  // namespace

bool prepare_safepoints() { return (state = create<State>()) != nullptr; }

bool is_thread_lagging() { return false; }

Safepoint::Safepoint(RangeVisitor registers) {
  auto* own = new (state->context) CONTEXT{};
  RtlCaptureContext(own);
  registers(state->context, state->context + sizeof *own);
  state->error = GetLastError();

  state->has_mutex = RtlDllShutdownInProgress() == 0 && suspension_mutex.try_lock();
  if (!state->has_mutex) {
    failure_ = {"the program is suspending a thread"};
    return;
  }
  // The walk would pass over a thread that denies what it asks for.
  OtherThreads others(0);
  while (!failure_ && others.advance()) {
    HANDLE thread = nullptr;
    const bool is_stopped =
        state->threads.add(others.handle(), THREAD_GET_CONTEXT, thread) && thread != nullptr;
    const bool is_read = is_stopped && read_registers(thread, registers);
    if (is_stopped) ++stopped_threads_;
    if (!is_read && teb_of_other_thread(others.handle()) != nullptr) failure_ = {"a thread does not stop"};
  }
  if (others.has_skipped_starting()) failure_ = {"a thread is just starting"};
}

Safepoint::~Safepoint() {
  state->threads.resume_all();
  if (state->has_mutex) suspension_mutex.unlock();
  SetLastError(state->error);
}

void Safepoint::for_each_private_range(RangeVisitor visit) {
  SYSTEM_INFO system;
  GetSystemInfo(&system);
  MEMORY_BASIC_INFORMATION region;
  for (const char* at = static_cast<const char*>(system.lpMinimumApplicationAddress);
       at < system.lpMaximumApplicationAddress; at += region.RegionSize) {
    if (VirtualQuery(at, &region, sizeof region) == 0) {
      failure_ = {"the process's memory cannot be listed"};
      return;
    }
    if (may_hold_pointers(region) && !is_metadata(at, at + region.RegionSize))
      visit(at, at + region.RegionSize);
  }
}

// Windows does not tell a page that was never touched from one that is in the paging file.
// NOLINTBEGIN(readability-convert-member-functions-to-static)
void Safepoint::for_each_used_run(const char* from, const char* to, RangeVisitor visit) { visit(from, to); }
void Safepoint::for_each_changed_run(const char* from, const char* to, RangeVisitor visit) {
  visit(from, to);
}
// NOLINTEND(readability-convert-member-functions-to-static)

// MEM_WRITE_WATCH has to be chosen as memory is reserved, and from then on it slows each first write. So a
// search on Windows stops the threads for all of its length.
bool start_write_watch() { return false; }
void end_write_watch() {}

WatchedReading::WatchedReading() = default;
WatchedReading::~WatchedReading() = default;
// NOLINTNEXTLINE(readability-convert-member-functions-to-static)
bool WatchedReading::take_written_runs(const char* /*from*/, const char* /*to*/,
                                       RangeVisitor /*visit*/) const {
  return false;
}

}  // namespace secheap::os
