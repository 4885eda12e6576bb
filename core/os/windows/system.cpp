#include "os/system.h"

#include "os/platform.h"
#include "os/signal_block.h"
#include "os/windows/entropy.h"
#include "os/windows/ntdll.h"

namespace secheap::os {

void start() {
  thread_state_slot.start();
  held_locks::count.start();
  open_entropy_sources();
}

unsigned processor_count() {
  const KeepLastError keep;
  SYSTEM_INFO info;
  GetSystemInfo(&info);
  return info.dwNumberOfProcessors;
}

size_t memory_limit() { return SIZE_MAX; }

uint64_t ticks() { return GetTickCount64(); }

uint64_t microseconds() {
  LARGE_INTEGER now;
  LARGE_INTEGER rate;
  QueryPerformanceCounter(&now);
  QueryPerformanceFrequency(&rate);
  return static_cast<uint64_t>(now.QuadPart / rate.QuadPart * 1000000 +
                               now.QuadPart % rate.QuadPart * 1000000 / rate.QuadPart);
}

// Windows has no signals.
SignalBlock::SignalBlock() = default;
SignalBlock::~SignalBlock() = default;

void prepare_to_terminate() {}

void terminate() { arch::fail_fast(FAST_FAIL_FATAL_APP_EXIT); }

}  // namespace secheap::os
