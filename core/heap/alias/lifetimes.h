// Guesses whether a block will be freed, as a branch predictor would: from its size and the call before it.
// Where each run of open pages costs a mapping, blocks that stay must not alternate with blocks that go.
#pragma once

#include "base/bits.h"

namespace secheap::heap::alias {

class LifetimePredictor {
 public:
  using Context = uint16_t;

  struct Guess {
    Context context;
    bool is_passing;
  };

  Guess on_allocation(size_t size) {
    const auto key = static_cast<uint32_t>(size << 8 | last_call_);
    const auto context = static_cast<Context>(key * 0x9E3779B1U >> (32 - kContextBits));
    last_call_ = size / 16 % 128;
    uint8_t& share = freed_share_[context];
    const bool is_passing = share > 100;
    share -= share / 16;
    return {context, is_passing};
  }

  void on_free(size_t size, Context context) {
    last_call_ = 128 + size / 16 % 128;
    freed_share_[context] = static_cast<uint8_t>(smaller(freed_share_[context] + 16, 255));
  }

 private:
  static constexpr unsigned kContextBits = 12;

  size_t last_call_ = 0;
  uint8_t freed_share_[1U << kContextBits]{};  // Of the context's recent blocks, in 256ths.
};

}  // namespace secheap::heap::alias
