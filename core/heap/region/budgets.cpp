#include "heap/region/budgets.h"

#include "config/active.h"
#include "os/pages.h"
#include "os/platform.h"
#include "report/status.h"

namespace secheap::heap {
namespace {

constexpr size_t limit_for(GuardNeed need) {
  constexpr size_t kLimits[] = {1024, os::kMappingBudget / 2, os::kMappingBudget};
  return kLimits[static_cast<size_t>(need)];
}

}  // namespace

void GuardBudget::start() {
  // The kernel lists a light guard as readable, so a collector or a checkpointer would die on it. Only
  // aliases, which would soon run out of mappings, have them unasked.
  const GuardMethod method = active_options().guard_method;
  const bool are_wanted =
      method == GuardMethod::kLight || (method == GuardMethod::kAuto && active_options().aliases != 0);
  has_light_guards_ = are_wanted && os::has_light_guards();
}

// Light guards come last: debuggers cannot dump a mapping that holds one, and sandboxes do not know them.
bool GuardBudget::next_is_light() const { return has_light_guards_ && !has_room_for(GuardNeed::kRandom); }

bool GuardBudget::has_room_for(GuardNeed need) const {
  return drawn_.load(std::memory_order_relaxed) < limit_for(need);
}

bool GuardBudget::take(GuardNeed need) {
  if (drawn_.fetch_add(1, std::memory_order_relaxed) < limit_for(need)) return true;
  give_back(1);
  if (need == GuardNeed::kRequired)
    announce_shortage("the budget of mappings is spent, so new memory lacks guard pages");
  return false;
}

bool GuardBudget::place(char* start, size_t size, GuardNeed need, size_t& drawn) {
  if (active_options().guard_pages == 0) return false;
  // The light way is refused in locked memory, where the other still works.
  if (next_is_light() && os::guard(start, size, true)) return true;
  if (!take(need)) return false;
  if (os::guard(start, size, false)) {
    ++drawn;
    return true;
  }
  give_back(1);
  if (has_light_guards_ && os::guard(start, size, true)) return true;
  if (need == GuardNeed::kRequired) announce_shortage("the system refused a guard page");
  return false;
}

void GuardBudget::announce_shortage(std::string_view cause) {
  if (!has_announced_.exchange(true)) announce_fallback(active_options().profile, cause);
}

void MappingBudget::start() {
  constexpr size_t kMostMappings = size_t{1} << 30;
  fixed_.value = {guard_budget.has_light_guards() && os::views_take_light_guards(),
                  smaller(os::mapping_limit(), kMostMappings)};
  fixed_.seal();
}

bool MappingBudget::try_to_take(ptrdiff_t count, Need need) {
  // The rest is for the program, and for the heap that takes over.
  const auto most = static_cast<ptrdiff_t>(fixed_.value.mappings / 32 * (need == Need::kToFree ? 28 : 26));
  if (taken_.fetch_add(count, std::memory_order_relaxed) + count <= most || count <= 0) return true;
  give_back(count);
  return false;
}

bool MappingBudget::take(ptrdiff_t count, Need need) {
  if (try_to_take(count, need)) return true;
  fall_back("the budget of mappings is spent");
  return false;
}

unsigned MappingBudget::view_doublings() const {
  constexpr size_t kViewsPerDoubling = 2048;
  constexpr size_t kMostDoublings = 7;
  const size_t steps = views_.load(std::memory_order_relaxed) / kViewsPerDoubling;
  return static_cast<unsigned>(steps == 0 ? 0 : smaller(steps - 1, kMostDoublings));
}

void MappingBudget::fall_back(std::string_view cause) {
  if (has_fallen_back_.exchange(true)) return;
  Text<160> note;
  note << cause << (active_options().guard_all != 0 ? ", so only samples of the blocks are guarded" : "");
  announce_fallback(smaller(active_options().profile, Profile::kBalanced), note.view());
}

}  // namespace secheap::heap
