#include "heap/region/mapping_budget.h"

#include "heap/region/guards.h"
#include "os/views.h"
#include "report/status.h"

namespace secheap::heap {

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
  if (!has_fallen_back_.exchange(true))
    announce_fallback(smaller(active_options().profile, Profile::kBalanced), cause);
}

}  // namespace secheap::heap
