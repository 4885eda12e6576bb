#include "heap/alias/budget.h"

#include "config/active.h"
#include "heap/alias/aliases.h"
#include "heap/guards.h"
#include "os/views.h"
#include "report/status.h"

namespace secheap::heap::alias {
namespace {

constexpr size_t kMostMappings = size_t{1} << 30;
constexpr size_t kViewsPerDoubling = 2048;
constexpr size_t kMostDoublings = 7;

struct Budget {
  bool light;
  size_t mappings;
};

constinit os::Sealed<Budget> budget{};
constinit std::atomic<ptrdiff_t> mappings_taken{0};
constinit std::atomic<bool> has_fallen_back{false};

}  // namespace

void start_budget() {
  budget.value = {guards_are_light() && os::views_take_light_guards(),
                  smaller(os::mapping_limit(), kMostMappings)};
  budget.seal();
}

bool closes_lightly() { return budget.value.light; }

bool in_use() { return active_options().aliases != 0 && !has_fallen_back.load(std::memory_order_relaxed); }

bool try_mappings(ptrdiff_t count, Need need) {
  // The rest is for the program, and for the heap that takes over.
  const auto most = static_cast<ptrdiff_t>(budget.value.mappings / 32 * (need == Need::kToFree ? 28 : 26));
  if (mappings_taken.fetch_add(count, std::memory_order_relaxed) + count <= most || count <= 0) return true;
  return_mappings(count);
  return false;
}

bool take_mappings(ptrdiff_t count, Need need) {
  if (try_mappings(count, need)) return true;
  fall_back("the budget of mappings is spent");
  return false;
}

void return_mappings(ptrdiff_t count) { mappings_taken.fetch_sub(count, std::memory_order_relaxed); }

unsigned view_doublings(size_t views) {
  const size_t steps = views / kViewsPerDoubling;
  return static_cast<unsigned>(steps == 0 ? 0 : smaller(steps - 1, kMostDoublings));
}

void fall_back(std::string_view cause) {
  if (!has_fallen_back.exchange(true))
    announce_fallback(smaller(active_options().profile, Profile::kBalanced), cause);
}

}  // namespace secheap::heap::alias
