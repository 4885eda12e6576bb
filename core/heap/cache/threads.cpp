#include "heap/cache/threads.h"

#include <utility>

#include "heap/slots/bag_stock.h"
#include "os/lock.h"
#include "os/sealed.h"
#include "quarantine/scrub.h"

namespace secheap::heap {
namespace {

// Counter lane 0 is anyone's, and the next are the shared caches'.
constexpr size_t kFirstOwnLane = 1 + kMostArenas;
constexpr size_t kMostOwnCaches = kCounterLanes - kFirstOwnLane;
// Further parked caches give up their candidates.
constexpr size_t kMostWarmCaches = 4;

struct SharedCache {
  os::Mutex mutex;
  bool started = false;
  ThreadCache cache;
};

struct Hooks {
  void (*on_new_thread)();
  Path path;
};

constinit os::Sealed<Hooks> hooks{};

// Before the shared caches' locks.
constinit os::Mutex registry_mutex;
constinit ThreadCache* own_caches[kMostOwnCaches]{};
constinit List<ThreadCache, &ThreadCache::link> parked;  // Warm ones first.
constinit size_t threads_in_arena[kMostArenas]{};
constinit std::atomic<size_t> running{0};

// A thread that can have no cache of its own points at one of these, which keeps it off the fast paths.
constinit SharedCache shared_caches[kMostArenas];

Path path_for(const Options& options) {
  if (options.heap != HeapChoice::kSecure || options.canaries == 0 || options.stack_depth != 0 ||
      options.aliases != 0) {
    return Path::kSlowOnly;
  }
  const uint32_t checks =
      options.quarantine + options.wipe_on_free + options.check_on_reuse + options.neighbour_checks;
  if (checks == 0) return Path::kLean;
  return checks == 4 && wipes_freed_blocks() ? Path::kChecked : Path::kSlowOnly;
}

size_t quietest_arena() {
  size_t best = 0;
  for (size_t arena = 1; arena < arena_count(); ++arena) {
    if (threads_in_arena[arena] < threads_in_arena[best]) best = arena;
  }
  return best;
}

ThreadCache* create_cache() {
  size_t index = 0;
  while (index < kMostOwnCaches && own_caches[index] != nullptr) ++index;
  ThreadCache* cache = index == kMostOwnCaches ? nullptr : os::create<ThreadCache>();
  if (cache == nullptr) return nullptr;
  cache->path = hooks.value.path;
  cache->arena = static_cast<uint8_t>(quietest_arena());
  cache->counters = &counters(kFirstOwnLane + index);
  cache->rekey();
  own_caches[index] = cache;
  return cache;
}

// The caller holds the registry's lock.
void park(ThreadCache& cache) {
  --threads_in_arena[cache.arena];
  running.fetch_sub(1, std::memory_order_relaxed);
  size_t warm = 0;
  for (const ThreadCache* other = parked.first(); other != nullptr && other->reserved != 0;
       other = other->link.next)
    ++warm;
  if (warm < kMostWarmCaches && cache.reserved != 0) {
    parked.push_front(&cache);
    return;
  }
  // Its freed slots serve out their time in the arena's quarantine.
  cache.dissolve_pools();
  const CacheLease heir(size_t{cache.arena});
  for (Quarantine<SlotRef>& quarantine : cache.quarantines)
    quarantine.drain([&](SlotRef slot) { heir->dispose_of(slot); });
  parked.push_back(&cache);
}

// Each new thread looks at a few caches, so that those of dead threads stay a small share.
void park_orphans() {
  constexpr size_t kLooks = 4;
  static constinit size_t next = 0;
  for (size_t passed = 0, looks = 0; passed < kMostOwnCaches && looks < kLooks; ++passed) {
    ThreadCache* cache = own_caches[next = (next + 1) % kMostOwnCaches];
    if (cache == nullptr) continue;
    ++looks;
    // A thread that was killed in mid-call has left nothing fit for use.
    if (cache->watch.has_ended() && !cache->changing.is_set()) park(*cache);
  }
}

ThreadCache* adopt_cache() {
  const os::Lock lock(registry_mutex);
  if (parked.empty()) park_orphans();
  ThreadCache* cache = parked.empty() ? create_cache() : parked.pop_front();
  if (cache != nullptr && !os::set_thread_state(cache)) {
    parked.push_front(cache);
    cache = nullptr;
  }
  const size_t arena = cache != nullptr ? cache->arena : quietest_arena();
  if (cache == nullptr) {
    os::set_thread_state(&shared_caches[arena].cache);
  } else {
    ++threads_in_arena[arena];
    running.fetch_add(1, std::memory_order_relaxed);
    cache->watch.begin();
  }
  return cache;
}

// In the child of a fork, the caches of the other threads may have been cut off in mid-call. They are left
// alone, with the slots in them.
void keep_only_whole_caches() {
  ThreadCache* own = own_cache();
  for (ThreadCache*& cache : own_caches) {
    if (cache == nullptr) continue;
    bool whole = cache == own;
    for (const ThreadCache* other = parked.first(); other != nullptr; other = other->link.next)
      whole |= other == cache;
    if (whole || !os::fork_takes_locks) {
      cache->is_stale = true;
      cache->path = Path::kSlowOnly;
      if (cache->native != nullptr) cache->native->rekey();
      if (cache == own) cache->watch.begin();
    } else {
      forget_reservation(*cache);
      --threads_in_arena[cache->arena];
      running.fetch_sub(1, std::memory_order_relaxed);
      cache = nullptr;
    }
  }
}

}  // namespace

void CacheLease::find_cache() {
  if (cache_ == nullptr) {
    if (adopt_cache() != nullptr && hooks.value.on_new_thread != nullptr) hooks.value.on_new_thread();
    cache_ = own_cache();
  }
  if (cache_ == nullptr) {
    lock_shared(0);
  } else if (cache_->is_shared) {
    lock_shared(cache_->arena);
  } else if (std::exchange(cache_->is_stale, false)) {
    cache_->rekey();
    cache_->path = hooks.value.path;
  }
}

CacheLease::CacheLease(size_t arena) {
  lock_shared(arena);
  cache_->changing.begin();
}

void CacheLease::lock_shared(size_t arena) {
  SharedCache& shared = shared_caches[arena];
  shared.mutex.lock();
  cache_ = &shared.cache;
  if (std::exchange(cache_->is_stale, false) || !shared.started) cache_->rekey();
  shared.started = true;
}

void CacheLease::unlock_shared() { shared_caches[cache_->arena].mutex.unlock(); }

void start_threads(void (*on_new_thread)()) {
  hooks.value = {on_new_thread, path_for(active_options())};
  hooks.seal();
  for (size_t arena = 0; arena < arena_count(); ++arena) {
    ThreadCache& cache = shared_caches[arena].cache;
    cache.arena = static_cast<uint8_t>(arena);
    cache.is_shared = true;
    cache.counters = &counters(1 + arena);
  }
}

size_t thread_count() { return running.load(std::memory_order_relaxed); }

void end_thread() {
  ThreadCache* cache = own_cache();
  if (cache == nullptr || cache->is_shared) {
    if (cache == nullptr) os::set_thread_state(&shared_caches[0].cache);
    return;
  }
  os::set_thread_state(&shared_caches[cache->arena].cache);
  const os::Lock lock(registry_mutex);
  cache->watch.end();
  park(*cache);
}

void for_each_unowned_cache(void (*visit)(ThreadCache&), bool wait) {
  const auto with = [wait](os::Mutex& mutex, auto action) {
    if (wait) {
      mutex.lock();
    } else if (!mutex.try_lock()) {
      return;
    }
    action();
    mutex.unlock();
  };
  with(registry_mutex, [visit] {
    for (ThreadCache* cache = parked.first(); cache != nullptr; cache = cache->link.next) visit(*cache);
  });
  for (size_t arena = 0; arena < arena_count(); ++arena) {
    SharedCache& shared = shared_caches[arena];
    with(shared.mutex, [&] {
      if (shared.started) visit(shared.cache);
    });
  }
}

void threads_at_fork(os::ForkStep step) {
  if (step == os::ForkStep::kInChild) keep_only_whole_caches();
  os::hold_across_fork(registry_mutex, step);
  for (size_t arena = 0; arena < arena_count(); ++arena) {
    SharedCache& shared = shared_caches[arena];
    if (step == os::ForkStep::kInChild && shared.started) shared.cache.is_stale = true;
    os::hold_across_fork(shared.mutex, step);
  }
}

}  // namespace secheap::heap
