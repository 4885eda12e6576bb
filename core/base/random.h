// A cryptographic generator, drawn in batches. One thread uses it at a time.
#pragma once

#include "base/vector.h"

namespace secheap {

class Random {
 public:
  struct Key {
    uint32_t words[8];
  };

  // Also replaces what was drawn ahead. A signal handler that forks may call it in the middle of a draw.
  void rekey(const Key& key) {
    key_ = key;
    batch_ = 0;
    if (left_ == 0) return;
    fill(words_);
    left_ = kChaChaWords;
  }

  void fill(uint32_t (&out)[kChaChaWords]) { chacha_batch(key_.words, batch_++, out); }

  // `count` words, at most kChaChaWords, which last until the next call.
  const uint32_t* take(size_t count) {
    if (left_ < count) {
      fill(words_);
      left_ = kChaChaWords;
    }
    left_ -= static_cast<uint32_t>(count);
    return words_ + left_;
  }

  uint32_t next() { return *take(1); }

  uint64_t next64() {
    const uint64_t high = next();
    return high << 32 | next();
  }

  // Below `bound`, with a bias of at most bound / 2^32.
  uint32_t below(size_t bound) { return static_cast<uint32_t>((uint64_t{next()} * bound) >> 32); }

 private:
  Key key_{};
  uint64_t batch_ = 0;
  uint32_t left_ = 0;
  uint32_t words_[kChaChaWords]{};
};

}  // namespace secheap
