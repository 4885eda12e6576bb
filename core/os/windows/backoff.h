#pragma once

#include <windows.h>

#include "arch/cpu.h"

namespace secheap::os {

// The pauses of a thread that suspends another, or is about to be suspended. Neither may wait on an address,
// because the system's list of waiters has a lock that a suspended thread could hold.
class Backoff {
 public:
  void pause() {
    constexpr unsigned kSpins = 100;
    constexpr unsigned kYields = 1000;
    if (rounds_ >= kSpins + kYields) return Sleep(1);
    if (rounds_++ < kSpins) {
      arch::relax();
    } else {
      SwitchToThread();
    }
  }

 private:
  unsigned rounds_ = 0;
};

}  // namespace secheap::os
