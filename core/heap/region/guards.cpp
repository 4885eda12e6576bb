#include "heap/region/guards.h"

#include "config/active.h"
#include "os/platform.h"
#include "report/status.h"

namespace secheap::heap {
namespace {

// Light guards serve only beyond it: debuggers cannot dump a mapping that holds one, and sandboxes do not
// know them.
constexpr size_t kRandomGuardBudget = 1024;

constinit bool light_guards = false;
constinit std::atomic<size_t> guards_drawn{0};
constinit std::atomic<bool> shortage_announced{false};

void announce_shortage(std::string_view cause) {
  if (!shortage_announced.exchange(true)) announce_fallback(active_options().profile, cause);
}

}  // namespace

void start_guards() {
  light_guards = active_options().guard_method == GuardMethod::kAuto && os::has_light_guards();
}

bool guards_are_light() { return light_guards; }

bool next_guard_is_light() {
  return light_guards && guards_drawn.load(std::memory_order_relaxed) >= kRandomGuardBudget;
}

bool take_guard(GuardNeed need) {
  if (active_options().guard_pages == 0) return false;
  const size_t budget = need == GuardNeed::kRandom ? kRandomGuardBudget : os::kMappingBudget;
  if (guards_drawn.fetch_add(1, std::memory_order_relaxed) < budget) return true;
  return_guards(1);
  if (need == GuardNeed::kRequired)
    announce_shortage("the budget of mappings is spent, so new memory lacks guard pages");
  return false;
}

void return_guards(size_t count) { guards_drawn.fetch_sub(count, std::memory_order_relaxed); }

bool place_guard(char* start, size_t size, GuardNeed need, size_t& drawn) {
  if (active_options().guard_pages == 0) return false;
  // The light way is refused in locked memory, where the other still works.
  if (next_guard_is_light() && os::guard(start, size, true)) return true;
  if (!take_guard(need)) return false;
  if (os::guard(start, size, false)) {
    ++drawn;
    return true;
  }
  return_guards(1);
  if (light_guards && os::guard(start, size, true)) return true;
  if (need == GuardNeed::kRequired) announce_shortage("the system refused a guard page");
  return false;
}

}  // namespace secheap::heap
