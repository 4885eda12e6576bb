#pragma once

#include <windows.h>

namespace secheap::os {

// The pauses of a thread that polls. Unlike the system's ways to wait for an address, it shares no list of
// waiters, whose lock a suspended or a killed thread could hold.
class Backoff {
 public:
  void pause() {
    constexpr unsigned kSpins = 100;
    constexpr unsigned kYields = 1000;
    if (rounds_ >= kSpins + kYields) return Sleep(1);
    if (rounds_++ < kSpins) {
      YieldProcessor();
    } else {
      SwitchToThread();
    }
  }

 private:
  unsigned rounds_ = 0;
};

}  // namespace secheap::os
