#include "heap/sweep/sweeper.h"

#include "base/text.h"
#include "config/active.h"
#include "os/system.h"
#include "report/report.h"
#include "report/status.h"

namespace secheap::heap {
namespace {

constexpr size_t kFewestBytes = 4 * kMiB;
constexpr size_t kBetweenLooks = kMiB;
// Watching for writes costs more than it saves in a smaller heap.
constexpr size_t kSmallestWatchedAlone = 256 * kMiB;
constexpr size_t kSmallestWatchedWithThreads = 64 * kMiB;
constexpr size_t kFailuresBeforeWarning = 16;

// The heap's own frames leave addresses of freed blocks behind, which would pin them again and again.
SECHEAP_NOINLINE void wipe_dead_frames() {
  char frames[3 * kKiB];
  void (*const volatile opaque_wipe)(char*, size_t) = [](char* bytes, size_t size) {
    std::memset(bytes, 0, size);
  };
  opaque_wipe(frames, sizeof frames);
}

}  // namespace

void Sweeper::start() {
  if (active_options().pointer_sweep == 0) return;
  search_ = os::create<Search>(&regions_);
  if (search_ == nullptr || !os::prepare_safepoints()) return give_up("there is no memory for the sweep");
  regions_.is_sweeping = true;
  next_look_ = threshold_ = kFewestBytes;
}

template <class Visit>
void Sweeper::for_each_part(Visit visit) {
  threads_.arenas.for_each([&](Arena& arena, size_t /*index*/) {
    const os::Lock lock(arena.mutex);
    visit(arena.waiting);
  });
  partitions_.for_each_pool([&](BagPool& /*bags*/, SpanHeap& spans) { visit(spans); });
  visit(huge_);
}

void Sweeper::look(const ThreadCache& cache) {
  // The shared cache's lock comes after the one that this takes.
  const size_t live_bytes = cache.is_shared() ? 0 : threads_.live_bytes();
  const os::SignalBlock no_handlers;
  // Threads that free faster than one sweeps have to wait for it.
  if (regions_.usage.waiting() >= overdue_at_.load(std::memory_order_relaxed)) {
    const os::Lock lock(mutex_);
    advance(live_bytes);
  } else {
    os::if_unlocked(mutex_, [&] { advance(live_bytes); });
  }
}

// A sweep costs as much as there is to read, so that bounds the cost of each freed byte. Tiny blocks take
// more reading than their size says.
size_t Sweeper::threshold(size_t live_bytes) const {
  const size_t bytes = larger(live_bytes, last_.heap_bytes / 4) + last_.other_bytes;
  const uint64_t share = uint64_t{bytes} * active_options().sweep_percent / 100;
  return larger(static_cast<size_t>(smaller<uint64_t>(share, SIZE_MAX / 8)), kFewestBytes);
}

void Sweeper::advance(size_t live_bytes) {
  const size_t waiting = regions_.usage.waiting();
  if (waiting < next_look_) return;
  if (live_bytes != 0) live_bytes_ = live_bytes;
  if (!is_collecting_) {
    threshold_ = threshold(live_bytes_);
    regions_.usage.expect_reuse(threshold_);
    overdue_at_ = pinned_ + 2 * threshold_;
    if (waiting < pinned_ + threshold_ && !huge_.is_crowded()) {
      next_look_ = smaller(pinned_ + threshold_, waiting + kBetweenLooks);
      return;
    }
    if (os::is_thread_lagging()) return postpone({"a thread does not stop"});
    begin_collection(live_bytes_ >=
                     (os::is_only_thread() ? kSmallestWatchedAlone : kSmallestWatchedWithThreads));
  }
  if (!search_->read_slice()) finish_collection();
}

bool Sweeper::sweep_now(size_t fewest_bytes) {
  if (!regions_.is_sweeping) return false;
  const os::SignalBlock no_handlers;
  const os::Lock lock(mutex_);
  if (!regions_.is_sweeping || regions_.usage.waiting() < fewest_bytes || os::is_thread_lagging())
    return false;
  search_->abandon();
  begin_collection(false);
  return finish_collection();
}

SECHEAP_NOINLINE void Sweeper::begin_collection(bool beside_threads) {
  CollectionSet set;
  for_each_part([&set](auto& part) { part.begin_collection(set); });
  collection_bytes_ = set.bytes;
  is_collecting_ = true;
  next_look_ = 0;
  search_->begin(set.bounds(), beside_threads);
}

bool Sweeper::finish_collection() {
  is_collecting_ = false;
  wipe_dead_frames();
  const Search::Outcome outcome = search_->finish();
  note_pause(outcome.pause);
  if (outcome.failure) {
    outcome.failure.is_permanent ? give_up(outcome.failure.cause) : postpone(outcome.failure);
    return false;
  }
  size_t released = 0;
  for_each_part([&released](auto& part) { released += part.end_collection(); });
  last_ = outcome;
  failures_ = 0;
  pinned_ = collection_bytes_ - released;
  next_look_ = pinned_ + kFewestBytes;
  // Most pins last for one sweep, so a few keep their pages.
  purged_ = smaller(purged_, pinned_);
  if (pinned_ - purged_ > threshold_ / 2) purge_waiting(pinned_);
  note_sweep(pinned_);
  wipe_dead_frames();
  return true;
}

void Sweeper::purge_waiting(size_t bytes) {
  if (wipes_freed_blocks()) for_each_part([](auto& part) { part.purge_waiting(); });
  purged_ = bytes;
}

// No block leaves unsearched. As a rule the first failure is a thread that was just starting or ending.
void Sweeper::postpone(os::SafepointFailure failure) {
  const size_t waiting = regions_.usage.waiting();
  next_look_ = waiting + (++failures_ == 1 ? kBetweenLooks / 4 : threshold_);
  overdue_at_ = next_look_ + threshold_;
  if (failures_ == 1) return;
  purge_waiting(waiting);
  note_pinned(waiting);
  if (failures_ < kFailuresBeforeWarning || std::exchange(has_warned_, true)) return;
  Text<160> line;
  warn((line << "freed memory is held back until it can be swept: " << failure.cause).view());
}

void Sweeper::give_up(std::string_view cause) {
  regions_.is_sweeping = false;
  next_look_ = SIZE_MAX;
  regions_.usage.expect_reuse(0);
  Text<160> line;
  announce_fallback(smaller(active_options().profile, Profile::kBalanced),
                    (line << "there can be no sweep: " << cause).view());
  CollectionSet set;
  for_each_part([&set](auto& part) {
    part.begin_collection(set);
    part.end_collection();
  });
  note_pinned(0);
}

// A child has no watch of its own, so it begins anew.
void Sweeper::at_fork(os::ForkStep step) {
  if (step == os::ForkStep::kInChild && std::exchange(is_collecting_, false)) search_->abandon();
  os::hold_across_fork(mutex_, step);
}

}  // namespace secheap::heap
