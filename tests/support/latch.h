// A latch for the Windows tests. MinGW's std::latch can miss a wake-up.
#pragma once

#include <windows.h>

#include <atomic>

namespace secheap::test {

class Latch {
 public:
  explicit Latch(int count) : count_(count) {}
  void count_down() { --count_; }
  void wait() const {
    while (count_ != 0) Sleep(10);
  }

 private:
  std::atomic<int> count_;
};

}  // namespace secheap::test
