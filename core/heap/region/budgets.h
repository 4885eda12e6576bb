// A process may have only so many mappings. Guard pages and single-use addresses each have a budget of them.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "config/active.h"

namespace secheap::heap {

// Whether the system has room for one more mapping of this size.
inline bool system_could_serve(size_t size) {
  char* probe = os::map(size);
  if (probe != nullptr) os::release(probe, size);
  return probe != nullptr;
}

// What mappings are wanted for. Each may use a larger part of the budget than the one before.
enum class GuardNeed : uint8_t { kRandom, kPageCache, kRequired };

// Places guard pages. Where each one splits a mapping, they are drawn from the budget.
class GuardBudget {
 public:
  void start();

  // Whether there are guards that split no mapping, and whether it is their turn.
  [[nodiscard]] bool has_light_guards() const { return has_light_guards_; }
  [[nodiscard]] bool next_is_light() const;

  [[nodiscard]] bool has_room_for(GuardNeed need) const;
  // Draws the mappings of one guard. False if that part of the budget is spent.
  bool take(GuardNeed need);
  void give_back(size_t count) { drawn_.fetch_sub(count, std::memory_order_relaxed); }

  // Turns committed pages into a guard, and adds what it drew from the budget to `drawn`. False if it did
  // not.
  bool place(char* start, size_t size, GuardNeed need, size_t& drawn);

 private:
  void announce_shortage(std::string_view cause);

  bool has_light_guards_ = false;
  std::atomic<bool> has_announced_{false};
  std::atomic<size_t> drawn_{0};
};

inline constinit GuardBudget guard_budget;

// What single-use addresses may spend of the process's mappings, and the fallback for when something has run
// out.
class MappingBudget {
 public:
  // A free may go on splitting mappings for a while after allocations have had to stop.
  enum class Need : bool { kToAllocate, kToFree };

  void start();

  // Whether new blocks get addresses that are never used again. It ends with a fallback.
  [[nodiscard]] bool serves_aliases() const {
    return active_options().aliases != 0 && !has_fallen_back_.load(std::memory_order_relaxed);
  }
  // Whether pages are closed by light guards. If not, each run of open pages is a mapping.
  [[nodiscard]] bool closes_lightly() const { return fixed_.value.light; }

  // False, after a fallback, if there are not so many. A negative count gives some back.
  bool take(ptrdiff_t count, Need need);
  // Like take(), without the fallback.
  bool try_to_take(ptrdiff_t count, Need need);
  void give_back(ptrdiff_t count) { taken_.fetch_sub(count, std::memory_order_relaxed); }

  void count_views(ptrdiff_t change) {
    views_.fetch_add(static_cast<size_t>(change), std::memory_order_relaxed);
  }
  // How many times a new view is to be doubled in size. Larger views cost memory, but they keep scattered
  // survivors from pinning a mapping each.
  [[nodiscard]] unsigned view_doublings() const;

  // From now on `balanced` serves new blocks. Blocks that have an alias keep it.
  void fall_back(std::string_view cause);

 private:
  struct Fixed {
    bool light;
    size_t mappings;
  };

  os::Sealed<Fixed> fixed_{};
  std::atomic<ptrdiff_t> taken_{0};
  std::atomic<size_t> views_{0};
  std::atomic<bool> has_fallen_back_{false};
};

inline constinit MappingBudget mapping_budget;

}  // namespace secheap::heap
