// Which cache serves a thread. Most threads have their own. Each arena has one more, behind a lock, for
// threads that have ended or came too late for one of their own.
#pragma once

#include "heap/cache/thread_cache.h"

namespace secheap::heap {

// For the fast paths. Null, or one whose path is kSlowOnly, if the thread has none.
SECHEAP_INLINE ThreadCache* own_cache() { return static_cast<ThreadCache*>(os::thread_state()); }

// The use of a cache, for the length of one call.
class [[nodiscard]] CacheLease {
 public:
  // The thread's own if it can have one.
  SECHEAP_INLINE CacheLease() : cache_(own_cache()) {
    if (cache_ == nullptr || cache_->is_shared || cache_->is_stale) [[unlikely]]
      find_cache();
    cache_->changing.begin();
  }
  // An arena's shared one.
  explicit CacheLease(size_t arena);
  SECHEAP_INLINE ~CacheLease() {
    cache_->changing.end();
    if (cache_->is_shared) [[unlikely]]
      unlock_shared();
  }
  CacheLease(const CacheLease&) = delete;
  CacheLease& operator=(const CacheLease&) = delete;

  ThreadCache& operator*() const { return *cache_; }
  ThreadCache* operator->() const { return cache_; }

 private:
  void find_cache();
  void lock_shared(size_t arena);
  void unlock_shared();

  ThreadCache* cache_ = nullptr;
};

// `on_new_thread`, if given, runs in each thread once it has its own cache. It may allocate.
void start_threads(void (*on_new_thread)());

// Threads that have a cache of their own.
size_t thread_count();

// Keeps the thread's cache for the next new thread.
void end_thread();

// Visits the caches that no running thread owns, one at a time. With `wait` off it passes over locked ones.
void for_each_unowned_cache(void (*visit)(ThreadCache&), bool wait);

void threads_at_fork(os::ForkStep step);

}  // namespace secheap::heap
