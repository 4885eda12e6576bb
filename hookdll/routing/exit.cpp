#include "routing/exit.h"

#include "api/families/handlers.h"
#include "api/runtime.h"
#include "os/windows/threads.h"
#include "routing/place.h"

namespace secheap::hook {

void finish_process() {
  static constinit std::atomic<bool> finished{false};
  if (!is_registry_open() || is_nested() || finished.exchange(true)) return;
  const ScopedPlace scope(kInSystem);
  for_each_heap([](Heap& heap) {
    if (NativeQuarantine* quarantine = heap.quarantine.load()) quarantine->check_all();
  });
  runtime::end_process();
}

void NTAPI exit_process(NTSTATUS code) {
  finish_process();
  if (os::OtherThreads(0).advance()) {
    place.set(kExiting);
    families::stand_down();
  }
  native.exit_process(code);
}

}  // namespace secheap::hook
