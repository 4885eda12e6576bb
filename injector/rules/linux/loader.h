// SecHeap's entry in /etc/ld.so.preload. Every loader on the machine reads that file. Where there is a 32-bit
// one, the entry holds $LIB: a 64-bit loader finds the library by it, and a 32-bit one an empty library.
#pragma once

namespace secheap::rules {

inline constexpr char kPreloadList[] = "/etc/ld.so.preload";

enum class Preloading {
  kOff,
  kOn,
  kDamaged,  // It was turned on, but the entry or the library that it leads to has gone.
};

Preloading preloading();

// Each returns whether it changed anything. The caller holds the lock.
bool enable_preloading();
bool disable_preloading();

}  // namespace secheap::rules
