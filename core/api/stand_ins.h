// Which slot of a program's pool each block stands in for: a hash table, kept with the heap's other records.
#pragma once

#include <span>
#include <utility>

#include "base/bits.h"
#include "os/metadata.h"

namespace secheap {

class StandIns {
 public:
  struct Entry {
    void* block;
    void* slot;
  };

  // False when memory has run out.
  [[nodiscard]] bool make_room() {
    if (2 * count_ < entries_.size()) return true;
    const size_t capacity = larger<size_t>(2 * entries_.size(), 64);
    auto* memory = static_cast<Entry*>(os::allocate_metadata(capacity * sizeof(Entry)));
    if (memory == nullptr) return false;
    StandIns old = std::exchange(*this, {});
    entries_ = {memory, capacity};
    old.drain([this](const Entry& entry) { add(entry); });
    return true;
  }

  // There must be room.
  void add(Entry entry) {
    entries_[place_of(entry.block)] = entry;
    ++count_;
  }

  // Its block is null if there was none.
  Entry take(const void* block) {
    if (count_ == 0) return {};
    size_t at = place_of(block);
    const Entry taken = std::exchange(entries_[at], {});
    if (taken.block == nullptr) return taken;
    --count_;
    // The entries behind it may have been pushed past its place.
    while (entries_[at = next(at)].block != nullptr) {
      const Entry moved = std::exchange(entries_[at], {});
      entries_[place_of(moved.block)] = moved;
    }
    return taken;
  }

  template <class Visit>
  void drain(Visit visit) {
    for (const Entry& entry : entries_) {
      if (entry.block != nullptr) visit(entry);
    }
    if (!entries_.empty()) os::free_metadata(entries_.data(), entries_.size_bytes());
    *this = {};
  }

 private:
  [[nodiscard]] size_t next(size_t at) const { return (at + 1) & (entries_.size() - 1); }

  [[nodiscard]] size_t place_of(const void* block) const {
    size_t at = next(static_cast<size_t>(uint64_t{address_of(block)} * 0x9E3779B97F4A7C15 >> 32));
    while (entries_[at].block != nullptr && entries_[at].block != block) at = next(at);
    return at;
  }

  std::span<Entry> entries_;
  size_t count_ = 0;
};

}  // namespace secheap
