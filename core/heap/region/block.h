// What the heap's callers see of a block.
#pragma once

#include <cstddef>
#include <cstdint>

#include "report/violation.h"

namespace secheap {

// Who may free a block. On Windows it is the id of its heap. On Linux it is its family (0 to 3).
using Owner = uint16_t;

// Every block is aligned to this, on 32-bit systems too.
inline constexpr size_t kMinAlignment = 16;

enum class BlockState : uint8_t {
  kForeign,  // The address is not in SecHeap's memory.
  kVacant,   // The address is SecHeap's, but no block is known there.
  kLive,
  kFreed,  // If `room` is zero, its record is gone and no more is known.
};

struct Block {
  BlockState state = BlockState::kForeign;
  Owner owner = 0;
  char* start = nullptr;
  size_t size = 0;  // As requested.
  Stacks stacks = {};
  // The bytes from `start` that the block and its canary may use. Only guard_all leaves none for the canary.
  size_t room = 0;
  uint8_t canary = 0;     // The first byte of the canary.
  bool reported = false;  // If it is live, a write outside it has been reported, and the program carried on.

  // An empty block of `strict` has no memory at all.
  [[nodiscard]] bool has_canaries() const { return room >= 8; }

  [[nodiscard]] bool is_live() const { return state == BlockState::kLive; }
  [[nodiscard]] bool is_live_at(const void* address) const { return is_live() && start == address; }
};

}  // namespace secheap
