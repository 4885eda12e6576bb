#include "heap/cache/threads.h"

#include <initializer_list>

#include "os/pages.h"

namespace secheap::heap {
namespace {

// Counter shard 0 is anyone's.
constexpr size_t kSharedShard = 1;
constexpr size_t kFirstOwnShard = 2;

constinit os::Sealed<void (*)()> thread_hook{};

template <class Visit>
void for_each_in(std::initializer_list<const List<ThreadCache, &ThreadCache::link>*> lists, Visit visit) {
  for (const auto* list : lists) {
    for (ThreadCache* cache = list->first(); cache != nullptr; cache = cache->link.next) visit(*cache);
  }
}

}  // namespace

void set_thread_hook(void (*on_new_thread)()) {
  thread_hook.value = on_new_thread;
  thread_hook.seal();
}

void Threads::start() { shared_.start(arenas, UINT8_MAX - 1, &counters(kSharedShard), true); }

ThreadCache* Threads::make_cache() {
  auto* cache = os::create<ThreadCache>();
  if (cache == nullptr) return nullptr;
  const size_t shard = kFirstOwnShard + cache_count_;
  cache->start(arenas, cache_count_++, shard < kCounterShards ? &counters(shard) : nullptr, false);
  return cache;
}

ThreadCache* Threads::create_cache() {
  const os::Lock lock(mutex_);
  ThreadCache* cache = make_cache();
  if (cache == nullptr) return nullptr;
  unbound_.push_back(cache);
  cache->enter_refreshed()->leave();
  return cache;
}

ThreadCache* Threads::lease() {
  ThreadCache* cache = own_cache();
  if (cache != nullptr && !cache->is_shared() && cache->is_busy()) {
    abandon_interrupted_call();
    cache = nullptr;
  }
  if (cache == nullptr) {
    cache = adopt_cache();
    if (cache != nullptr && thread_hook.value != nullptr) thread_hook.value();
  }
  return cache == nullptr || cache->is_shared() ? lease_shared() : cache->enter_refreshed();
}

ThreadCache* Threads::lease_shared() {
  shared_mutex_.lock();
  return shared_.enter_refreshed();
}

// A signal handler calls exit(), or leaves by longjmp, in the middle of a slow path. With one thread glibc
// takes no lock, so programs get away with that. The thread goes on with another cache, and another arena.
void Threads::abandon_interrupted_call() {
  if (!os::is_only_thread()) return;
  arenas.for_each([](Arena& arena, size_t /*index*/) {
    if (arena.mutex.is_held()) arena.mark_interrupted();
  });
}

ThreadCache* Threads::adopt_cache() {
  const os::Lock lock(mutex_);
  if (parked_.empty()) park_orphans();
  ThreadCache* cache = parked_.empty() ? make_cache() : parked_.pop_front();
  if (cache != nullptr && os::set_thread_state(cache)) {
    running_.push_back(cache);
    arenas.count_threads(1);
    cache->watch.begin();
    return cache;
  }
  if (cache != nullptr) parked_.push_front(cache);
  os::set_thread_state(&shared_);
  return nullptr;
}

void Threads::park(ThreadCache& cache) {
  running_.remove(&cache);
  arenas.count_threads(-1);
  parked_.push_front(&cache);
}

// Each new thread looks at a few caches, so that those of dead threads stay a small share.
void Threads::park_orphans() {
  constexpr size_t kLooks = 4;
  for (size_t look = 0; look < kLooks && !running_.empty(); ++look) {
    ThreadCache& cache = *running_.pop_front();
    running_.push_back(&cache);
    // A thread that was killed in mid-call has left nothing fit for use.
    if (!cache.watch.has_ended() || cache.is_busy()) continue;
    cache.enter();
    cache.empty();
    cache.leave();
    park(cache);
  }
}

void Threads::end_thread() {
  ThreadCache* cache = own_cache();
  const bool has_own = cache != nullptr && !cache->is_shared() && !cache->is_busy();
  if (has_own) CacheLease(*this)->empty();
  os::set_thread_state(&shared_);
  if (!has_own) return;
  const os::Lock lock(mutex_);
  cache->watch.end();
  park(*cache);
}

size_t Threads::live_bytes() {
  const os::Lock lock(mutex_);
  size_t total = lost_bytes_ + shared_.live_bytes();
  for_each_in({&running_, &parked_, &unbound_}, [&](ThreadCache& cache) { total += cache.live_bytes(); });
  // While threads run, a free may be seen without its allocation.
  return total > SIZE_MAX - 64 * kMiB ? 0 : total;
}

void Threads::empty_shared_cache() {
  os::if_unlocked(shared_mutex_, [this] {
    if (!shared_.is_stale()) shared_.empty();
  });
}

void Threads::check_at_exit() {
  os::if_unlocked(mutex_, [this] {
    for_each_in({&running_}, [](ThreadCache& cache) { cache.check_at_exit(&cache != own_cache()); });
    for_each_in({&parked_, &unbound_}, [](ThreadCache& cache) { cache.check_at_exit(false); });
  });
  os::if_unlocked(shared_mutex_, [this] { shared_.check_at_exit(false); });
}

void Threads::verify() {
  const os::Lock lock(mutex_);
  shared_.verify();
  for_each_in({&running_, &parked_, &unbound_}, [](ThreadCache& cache) { cache.verify(); });
  arenas.for_each([](Arena& arena, size_t /*index*/) { arena.verify(); });
}

// In the child of a fork, the caches of the other threads may have been cut off in mid-call. They are left
// alone, with the slots in them.
void Threads::keep_only_whole_caches() {
  shared_.mark_stale();
  for_each_in({&parked_, &unbound_}, [](ThreadCache& cache) { cache.mark_stale(); });
  for (ThreadCache *cache = running_.first(), *next = nullptr; cache != nullptr; cache = next) {
    next = cache->link.next;
    if (cache == own_cache()) cache->watch.begin();
    if (cache == own_cache() || !os::fork_takes_locks) {
      cache->mark_stale();
    } else {
      lost_bytes_ += cache->live_bytes();
      running_.remove(cache);
      arenas.count_threads(-1);
    }
  }
}

void Threads::at_fork(os::ForkStep step) {
  if (step == os::ForkStep::kInChild) keep_only_whole_caches();
  os::hold_across_fork(mutex_, step);
  os::hold_across_fork(shared_mutex_, step);
}

}  // namespace secheap::heap
