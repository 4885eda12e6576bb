// Ends a string with a character that lies past its block, for as long as this object lives.
// Audit mode lets a bad copy go ahead. Without an end, it would take in whatever lies behind the block, and
// if that is its own destination, never stop.
#pragma once

#include <cstddef>

namespace secheap::test {

class LateTerminator {
 public:
  // The bytes are written one by one, since memset and memcpy would be stopped.
  LateTerminator(void* character, size_t width) : bytes_(static_cast<char*>(character)), width_(width) {
    for (size_t at = 0; at < width_; ++at) {
      saved_[at] = bytes_[at];
      bytes_[at] = 0;
    }
  }
  LateTerminator(const LateTerminator&) = delete;
  LateTerminator& operator=(const LateTerminator&) = delete;
  ~LateTerminator() {
    for (size_t at = 0; at < width_; ++at) bytes_[at] = saved_[at];
  }

 private:
  volatile char* bytes_;
  size_t width_;
  char saved_[sizeof(wchar_t)] = {};
};

}  // namespace secheap::test
