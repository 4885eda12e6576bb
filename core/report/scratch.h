// Memory for reports, off the stack and off the heap. Taking it never waits, so a signal handler, a forked
// child or the last thread at exit can report while another report is under way.
#pragma once

#include <atomic>
#include <span>

#include "base/bits.h"
#include "base/text.h"
#include "os/identity.h"
#include "os/pages.h"

namespace secheap {

struct Buffers {
  Text<60 * kKiB> text;
  Text<os::kPathCapacity> path;
  os::Location location;
  char path_search[os::kPathSearchRoom];
};

class Scratch {
 public:
  Scratch();
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  // False if the spare room is taken and memory has run out.
  explicit operator bool() const { return buffers_ != nullptr; }
  Buffers& operator*() const { return *buffers_; }

 private:
  Buffers* buffers_ = nullptr;
};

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
