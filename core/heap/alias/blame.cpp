// Finds the block behind a stray access. A block has two kinds of neighbours: those on the next pages of its
// view, and those on its physical page, whose addresses lie in other views.
#include <initializer_list>

#include "config/active.h"
#include "heap/alias/alias_arena.h"
#include "heap/region/canary.h"
#include "heap/region/diagnosis.h"
#include "os/lock.h"
#include "report/report.h"

namespace secheap::heap::alias {
namespace {

constexpr size_t kNeighbourReach = 16;  // Pages.
// A wide load or store may begin this far from the bytes that it is meant for.
constexpr size_t kWidestAccess = 64;

size_t offset_in_page(const char* address) { return address_of(address) % kPageSize; }

// Only the block where an overflow began has its front canary whole.
bool began_overflow(const Block& block) {
  return active_options().canaries != 0 && Canary(block).front_is_whole() && !Canary(block).is_whole();
}

// The nearest live block on the physical page of `address`, before or behind it, that passes the test.
template <class Test>
Block nearest_sharer(const AliasChunk& chunk, const char* address, bool before, Test test) {
  const View& own = chunk.view();
  const size_t offset = offset_in_page(address);
  Block nearest;
  size_t least = kPageSize;
  own.arena->for_each_view([&](const View& view) {
    const char* same_place = view.base + (address - own.base);
    const AliasChunk* other = view.segment == own.segment ? AliasChunk::at(same_place) : nullptr;
    const Block block = other == nullptr ? Block{} : other->find(same_place);
    if (!block.is_live()) return;
    const size_t distance =
        before ? offset - offset_in_page(block.start) : offset_in_page(block.start) - offset;
    if (distance < least && test(block)) {
      nearest = block;
      least = distance;
    }
  });
  return nearest;
}

void report_outside(const Block& block, Kind kind, Noticed noticed) {
  AliasChunk::at(block.start)->mark_reported(block);
  report({kind, noticed, kind == Kind::kOverflow ? block.start + block.size : block.start - 1, block.start,
          block.size, block.stacks});
}

}  // namespace

void AliasChunk::check_neighbours(size_t page) {
  const size_t reach = kNeighbourReach + (is_shared() ? 0 : kLargestStride / kPageSize);
  for (const size_t direction : {size_t{1}, ~size_t{0}}) {
    size_t other = page + direction;
    for (size_t seen = 0, steps = 0; seen < kNeighbours && steps < reach && other < kAliasChunkPages;
         ++steps, other += direction) {
      if (record(other).state != kLive) continue;
      const Block block = block_at(other);
      // A program may have protected the pages of a block that it aligned to one, the canary's too.
      if (block.size > kLargestSlotRequest || offset_in_page(block.start) == 0) continue;
      ++seen;
      if (!block.reported && block.size < block.room && peek(block.start + block.size) != block.canary) {
        const Block origin = is_shared() ? nearest_sharer(*this, block.start, true, began_overflow) : block;
        // An overflow before it on the page may have been tolerated, and have nothing to do with it.
        if (origin.is_live() && !Canary(block).front_is_whole()) {
          report_outside(origin, Kind::kOverflow, Noticed::kAtNeighbourFree);
        } else if (!postpone_overflow(block)) {
          mark_reported(block);
          report(late_overflow(block, Noticed::kAtNeighbourFree));
        }
      }
    }
  }
}

void AliasChunk::report_dirty_slot(const char* slot, size_t size) const {
  while (*slot == 0 && --size != 0) ++slot;
  if (const Block before = nearest_sharer(*this, slot, true, began_overflow); before.is_live())
    return report_outside(before, Kind::kOverflow, Noticed::kAtReuse);
  const Block behind = nearest_sharer(*this, slot, false, [](const Block& block) {
    return active_options().canaries != 0 && !Canary(block).front_is_whole();
  });
  if (behind.is_live()) return report_outside(behind, Kind::kUnderflow, Noticed::kAtReuse);
  report({Kind::kOverflow, Noticed::kAtReuse, slot, nullptr, 0, {}, "a write between blocks"});
}

Block AliasChunk::overflowing_into(const Block& block) const {
  const os::Lock lock(arena_->mutex);
  if (!find(block.start).is_live()) return {};
  const Block sharer = is_shared() ? nearest_sharer(*this, block.start, true, began_overflow) : Block{};
  if (sharer.is_live()) return sharer;
  // An overflow from an earlier page has left its mark on the first byte of this one.
  char* page = page_start(first_page_of(block));
  return peek(page) == 0 ? Block{} : running_into(page, true);
}

Block AliasChunk::running_into(const char* address, bool is_write) const {
  const size_t offset = offset_in_page(address);
  const bool rising = offset < kWidestAccess;
  if (!rising && offset < kPageSize - kWidestAccess) return {};
  const Block here = find(address);
  const bool is_freed = here.state == BlockState::kFreed;
  if (is_freed && address >= here.start && address <= here.start + here.size) return {};

  // No lock is taken, so a neighbour that is being freed may fault in turn. The process is ending anyway,
  // unless it is audited, and then no canary is read.
  const bool reads_canaries = is_write && !violation_policy().never_stops && active_options().canaries != 0;
  const size_t direction = rising ? ~size_t{0} : 1;
  Block nearest;
  for (size_t page = page_of(address) + direction; page < kAliasChunkPages && is_open(page);
       page += direction) {
    const Block block = block_at(page);
    if (!block.is_live()) continue;
    if (!nearest.is_live()) nearest = block;
    if (!reads_canaries) break;
    const Canary canary(block);
    if (rising ? began_overflow(block) : !canary.front_is_whole() && canary.first_damage_behind() == nullptr)
      return block;
  }
  // With no broken canary to go by, an access beside a freed block is taken to be meant for that.
  const bool beside_freed =
      is_freed && address + kWidestAccess > here.start && address < here.start + here.size + kWidestAccess;
  return reads_canaries || (beside_freed && offset != 0) ? Block{} : nearest;
}

}  // namespace secheap::heap::alias
