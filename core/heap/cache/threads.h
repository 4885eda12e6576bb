// Which cache serves a thread. Each has its own. There is one more, behind a lock, for threads that have
// ended or can have none.
#pragma once

#include "heap/cache/thread_cache.h"

namespace secheap::heap {

// For the fast paths. Null, or one whose path is kNone, if the thread has none.
SECHEAP_INLINE ThreadCache* own_cache() { return static_cast<ThreadCache*>(os::thread_state()); }

// `on_new_thread`, if given, runs in each thread once it has its own cache. It may allocate.
void set_thread_hook(void (*on_new_thread)());

class Threads {
 public:
  constexpr explicit Threads(BagPool& pool) : arenas(pool) {}

  void start();

  // A cache that is bound to no thread. Null when memory has run out.
  ThreadCache* create_cache();
  // Keeps the calling thread's cache for the next new thread.
  void end_thread();

  // The requested bytes of all live blocks.
  size_t live_bytes();

  // Hands over what the shared cache holds.
  void empty_shared_cache();
  // Checks every cache that is not in the middle of a slow call. Waits for no lock.
  void check_at_exit();
  // No other thread may be in a call.
  void verify();
  void at_fork(os::ForkStep step);

  Arenas arenas;

 private:
  friend class CacheLease;
  using CacheList = List<ThreadCache, &ThreadCache::link>;

  ThreadCache* lease();
  ThreadCache* lease_shared();
  ThreadCache* adopt_cache();
  ThreadCache* make_cache();
  void abandon_interrupted_call();
  void park(ThreadCache& cache);
  void park_orphans();
  void keep_only_whole_caches();

  os::RankedMutex<os::Rank::kThreads> mutex_;
  CacheList running_;
  CacheList parked_;
  CacheList unbound_;
  size_t cache_count_ = 0;
  size_t lost_bytes_ = 0;  // The live bytes of the caches that a fork has cut off.
  os::RankedMutex<os::Rank::kSharedCache> shared_mutex_;
  ThreadCache shared_;
};

// The use of the calling thread's cache, for the length of one slow call.
class [[nodiscard]] CacheLease {
 public:
  SECHEAP_INLINE explicit CacheLease(Threads& threads) : threads_(threads), cache_(own_cache()) {
    if (cache_ == nullptr || cache_->is_shared() || cache_->is_stale() || cache_->is_busy()) [[unlikely]] {
      cache_ = threads.lease();
    } else {
      cache_->enter();
    }
  }
  // The shared one instead.
  struct Shared {};
  CacheLease(Threads& threads, Shared /*shared*/) : threads_(threads), cache_(threads.lease_shared()) {}
  SECHEAP_INLINE ~CacheLease() {
    cache_->leave();
    if (cache_->is_shared()) [[unlikely]]
      threads_.shared_mutex_.unlock();
  }
  CacheLease(const CacheLease&) = delete;
  CacheLease& operator=(const CacheLease&) = delete;

  ThreadCache& operator*() const { return *cache_; }
  ThreadCache* operator->() const { return cache_; }

 private:
  Threads& threads_;
  ThreadCache* cache_;
};

}  // namespace secheap::heap
