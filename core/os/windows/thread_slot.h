// Thread-local storage that works under the loader lock and before a thread's implicit TLS exists.
#pragma once

#include "arch/cpu.h"

namespace secheap::os {

using arch::read_teb, arch::write_teb;

// One word for each thread, zero at first. It is a slot of the TEB if the process has one left, since the
// slots beyond those come from the heap. Otherwise it is an entry in a table of threads.
class ThreadSlot {
 public:
  void start();

  [[nodiscard]] SECHEAP_INLINE uintptr_t get() const {
    if (offset_ != 0) [[likely]] {
      return read_teb(offset_);
    }
    return get_from_table();
  }

  // False if the table is full.
  SECHEAP_INLINE bool set(uintptr_t word) {
    if (offset_ == 0) [[unlikely]] {
      return set_in_table(word);
    }
    write_teb(offset_, word);
    return true;
  }

  // Where the word lies in the TEB, for callers that count instructions. Zero if it lies in the table.
  [[nodiscard]] size_t offset() const { return offset_; }

  // The word of another thread, which may end at any moment.
  [[nodiscard]] uintptr_t peek(const void* teb) const;

  // A new thread can have both the TEB and the id of an ended one. These two calls, at a thread's end and
  // start, keep it from inheriting that thread's entry in the table.
  void retire();
  void renew();

 private:
  struct Entry;

  [[nodiscard]] Entry* find(uintptr_t teb, bool claim) const;
  [[nodiscard]] Entry* own_entry() const;
  [[nodiscard]] uintptr_t get_from_table() const;
  bool set_in_table(uintptr_t word);

  size_t offset_ = 0;
  Entry* table_ = nullptr;
};

}  // namespace secheap::os
