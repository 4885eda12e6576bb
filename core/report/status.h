// What this process publishes for `secheap status`.
#pragma once

#include <atomic>
#include <string_view>

#include "base/bits.h"
#include "config/options.h"

namespace secheap {

enum class Reason : uint32_t {
  kNone,
  kPrivateAllocator,
  kLateAttach,
  kFallback,
  kSignaturePolicy,
  kDynamicCodePolicy,
  kBlocked,
  kAccessDenied,
};

// A counter with one writer at a time, so that counting needs no locked instruction.
class Counter {
 public:
  SECHEAP_INLINE void bump() { value_.store(get() + 1, std::memory_order_relaxed); }
  void bump_shared() { value_.fetch_add(1, std::memory_order_relaxed); }
  void add_shared(uint64_t count) { value_.fetch_add(count, std::memory_order_relaxed); }
  uint64_t take() { return value_.exchange(0, std::memory_order_relaxed); }
  void set(uint64_t value) { value_.store(value, std::memory_order_relaxed); }
  void reset() { value_.store(0, std::memory_order_relaxed); }
  [[nodiscard]] uint64_t get() const { return value_.load(std::memory_order_relaxed); }

 private:
  alignas(8) std::atomic<uint64_t> value_{0};
};

struct alignas(kCacheLine) Counters {
  Counter allocations;
  Counter frees;
  std::atomic<uint32_t> unbounded{0};  // In lane 0 only: see publish_unbounded().
  // In lane 0 only: the last event reached no log, or a seccomp filter will keep the next from it.
  std::atomic<uint32_t> cannot_log{0};
};

inline constexpr size_t kCounterLanes = 128;

// Publishes the record for active_options(). If that cannot be done, the counters live in private memory.
void start_status(Profile requested);
// In the child of a fork: a record of its own, with counters at zero and at the same addresses.
void renew_status();
// At exit. The counters stay writable.
void withdraw_status();

// The record's counters are the sums of these lanes. Lane 0 is for anyone, through bump_shared().
Counters& counters(size_t lane);
void count_violation();
uint64_t violation_count();

// One thread at a time calls these. A sweep that did not succeed has still paused the process.
void note_pause(uint64_t microseconds);
void note_sweep(size_t pinned_bytes);
void note_pinned(size_t bytes);

// The process is only partly protected. Of several reasons, the record keeps the one that matters most.
void publish_partial(Reason reason);
// The same for an interpreter's pools, which may turn out to be off.
void publish_pooled(bool is_pooled);
// The setting that would cover more, and what is not covered. Either may be empty.
void publish_advice(std::string_view hint, std::string_view note);
// These private allocators are replaced: a bit for each FamilyIndex.
void publish_served(uint32_t families);
// These functions have no bounds in some C runtime: a bit for each of kCopierNames.
void publish_unbounded(uint32_t functions);
// Makes a fallback visible: one line, one event, and the truth in the record.
void announce_fallback(Profile now, std::string_view cause);

// Writes an event for a process that runs on without SecHeap. On Windows `status` also lists it, for as long
// as the caller lives. It prints nothing. `options` are those that the process was to have, and `cause` is a
// short phrase. The caller need not be protected itself.
void publish_refusal(uint32_t pid, std::string_view image, Reason reason, const Options& options,
                     std::string_view cause = {});

}  // namespace secheap
