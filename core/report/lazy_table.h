#pragma once

#include <atomic>
#include <span>

#include "base/bits.h"
#include "os/pages.h"

namespace secheap {

// An array of zeroed items that takes no memory in a process that never needs it, and no lock.
template <class Item, size_t kCount>
class LazyTable {
 public:
  // Null when memory has run out.
  Item* get() {
    Item* known = items_.load(std::memory_order_acquire);
    if (known != nullptr) return known;
    auto* made = reinterpret_cast<Item*>(os::map(kSize));
    if (made == nullptr || items_.compare_exchange_strong(known, made)) return made;
    os::release(made, kSize);
    return known;
  }

  // Empty until get() has succeeded.
  std::span<Item> existing() {
    Item* items = items_.load(std::memory_order_acquire);
    return {items, items == nullptr ? 0 : kCount};
  }

 private:
  static constexpr size_t kSize = align_up(kCount * sizeof(Item), os::kGranule);

  std::atomic<Item*> items_{nullptr};
};

}  // namespace secheap
