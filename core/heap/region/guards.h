// Guard pages. Where each one splits a mapping, they are drawn from the process's budget.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace secheap::heap {

// What mappings are wanted for. Each may use a larger part of the budget than the one before.
enum class GuardNeed : uint8_t { kRandom, kPageCache, kRequired };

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

}  // namespace secheap::heap
