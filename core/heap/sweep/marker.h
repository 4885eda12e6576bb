// Reads memory, and tells each block in the collection set that a word of it points into.
#pragma once

#include "base/word_sieve.h"
#include "os/pages.h"

namespace secheap::heap {

// It lies in metadata, where its copies of pointers are not found again.
class Marker {
 public:
  // Only words within these bounds can point into a block in the collection set.
  void begin(AddressRange suspects) { suspects_ = suspects; }

  // For memory that is sure to be there.
  void read(const char* from, const char* to) { read(from, to, from); }
  // Passes over pages that fault.
  void read_carefully(const char* from, const char* to);

  // Follows the words that it has gathered. It has to be called while their regions are known to stay.
  void flush();

  // All so far. It wraps around.
  [[nodiscard]] size_t bytes_read() const { return bytes_read_; }

 private:
  static constexpr size_t kWordsInPage = os::kPageSize / sizeof(uintptr_t);

  // `origin` is where the words were copied from.
  void read(const char* from, const char* to, const char* origin);

  alignas(kCacheLine) char page_[os::kPageSize];
  uintptr_t found_[2 * kWordsInPage + kSpareWords];
  size_t count_ = 0;
  AddressRange suspects_;
  size_t bytes_read_ = 0;
};

}  // namespace secheap::heap
