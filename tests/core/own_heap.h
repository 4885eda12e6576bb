#pragma once

#include <memory>

#include "core_test.h"
#include "heap/front/fast_path.h"
#include "heap/front/slow_path.h"

namespace secheap::test {

// The page map goes on naming a heap's regions, so it is never taken apart.
inline heap::Heap& make_heap() {
  auto* made = os::create<heap::Heap>();
  if (made == nullptr) throw std::bad_alloc();
  made->start();
  return *made;
}

// Stands for one thread of a heap that a test has made.
class Caller {
 public:
  explicit Caller(heap::Heap& heap) : heap_(heap), cache_(*heap.threads.create_cache()) {}

  [[nodiscard]] heap::ThreadCache& cache() const { return cache_; }
  [[nodiscard]] size_t slow_calls() const { return slow_calls_; }

  char* allocate_slowly(const heap::Request& request) {
    const heap::CacheUse use(cache_);
    return slow_path().allocate(request);
  }
  void deallocate_slowly(void* block, Owner owner = 0) {
    const heap::CacheUse use(cache_);
    slow_path().deallocate(block, owner);
  }

  // These try the fast path first.
  template <bool kZeroed = false>
  char* allocate(size_t size, Owner owner = 0) {
    current_ = this;
    return static_cast<char*>(heap::allocate_or<allocate_instead<kZeroed>, kZeroed>(size, owner, &cache_));
  }
  void deallocate(void* block, Owner owner = 0) {
    current_ = this;
    heap::deallocate_or<deallocate_instead>(block, owner, &cache_);
  }

 private:
  heap::SlowPath slow_path() {
    ++slow_calls_;
    return {heap_, cache_};
  }

  template <bool kZeroed>
  static void* allocate_instead(size_t size, Owner owner) {
    return current_->allocate_slowly({.size = size, .owner = owner, .zeroed = kZeroed});
  }
  static void deallocate_instead(void* block, Owner owner) { current_->deallocate_slowly(block, owner); }

  static inline Caller* current_ = nullptr;
  heap::Heap& heap_;
  heap::ThreadCache& cache_;
  size_t slow_calls_ = 0;
};

}  // namespace secheap::test
