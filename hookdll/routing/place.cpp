#include "routing/place.h"

#include "os/windows/threads.h"

namespace secheap::hook {

void wait_for_calls(const Heap& heap) {
  constexpr uint64_t kPatienceMilliseconds = 2000;
  const os::KeepLastError keep;
  FlushProcessWriteBuffers();
  const uint64_t deadline = GetTickCount64() + kPatienceMilliseconds;
  for (os::OtherThreads threads(THREAD_QUERY_LIMITED_INFORMATION); threads.advance();) {
    while (place.peek(threads.teb()) == address_of(&heap) && GetTickCount64() < deadline) Sleep(1);
  }
}

}  // namespace secheap::hook
