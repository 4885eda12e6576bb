#include "api/coverage.h"

#include <atomic>

#include "base/text.h"
#include "config/active.h"
#include "report/status.h"

namespace secheap::coverage {
namespace {

constexpr std::string_view kReplace = "private_allocators=replace";

constinit std::atomic<bool> has_allocator{false};
constinit std::atomic<Pool> pools[std::size(kPoolSwitches)]{};

// A private allocator leaves more uncovered than a pool does, so its advice stays.
void advise_on_allocator(std::string_view hint, std::string_view note) {
  has_allocator = true;
  publish_partial(Reason::kPrivateAllocator);
  publish_advice(hint, note);
}

}  // namespace

bool replaces_allocators() { return active_options().private_allocators == PrivateAllocators::kReplace; }

void note_kept_allocator(std::string_view name) {
  Text<64> note;
  advise_on_allocator(kReplace, (note << "it has " << name).view());
}

void note_unserved_allocator(std::string_view name, std::string_view cause) {
  Text<200> note;
  note << name << " cannot be replaced: " << cause;
  advise_on_allocator({}, note.view());
  if (replaces_allocators()) announce_fallback(active_options().profile, note.view());
}

void note_free_threaded_python() {
  static constinit std::atomic<bool> is_noted{false};
  if (!is_noted.exchange(true))
    note_unserved_allocator("Python's mimalloc", "a free-threaded Python does not run without it");
}

void note_pool(PoolSwitchIndex index, Pool state) {
  if (kPoolSwitches[index].user == nullptr || pools[index].exchange(state) == state) return;
  Text<64> hint;
  Text<128> note;
  for (size_t at = 0; at < std::size(pools) && note.size() == 0; ++at) {
    if (pools[at] == Pool::kOff) continue;
    const PoolSwitch& pool = kPoolSwitches[at];
    note << pool.user << " keeps small objects in pools";
    if (pools[at] == Pool::kOnByUser) {
      hint << pool.variable << '=' << pool.value;
    } else if (replaces_allocators()) {
      note << ", since it has not read " << pool.variable;
    } else {
      hint << kReplace;
    }
  }
  publish_pooled(note.size() != 0);
  if (!has_allocator) publish_advice(hint.view(), note.view());
}

}  // namespace secheap::coverage
