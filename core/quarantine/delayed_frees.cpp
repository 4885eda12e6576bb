#include "quarantine/delayed_frees.h"

#include <algorithm>

#include "os/system.h"
#include "quarantine/scrub.h"
#include "report/report.h"

namespace secheap {
namespace {

constexpr size_t kMostSummed = 2 * kMiB;

uint32_t sum_of(const char* start, size_t size) { return checksum_of(start, smaller(size, kMostSummed)); }

}  // namespace

DelayedBlock DelayedBlock::of(char* start, size_t size, Stacks stacks) {
  return {start, size, stacks, active_options().check_on_reuse != 0 ? sum_of(start, size) : kNoChecksum};
}

void DelayedBlock::check(Noticed noticed) const {
  if (checksum == kNoChecksum || checksum == sum_of(start, size)) return;
  Violation violation{Kind::kUseAfterFree, noticed, start, start, size, stacks};
  violation.is_confined = true;
  report(violation);
}

size_t DelayedFrees::budget() {
  return os::address_space_is_scarce() ? smaller(16 * kMiB, os::memory_limit() / 32) : 64 * kMiB;
}

// The charge does not depend on how the heap keeps the block, so a rehearsal waits as long as enforcement.
size_t DelayedFrees::charge_of(const DelayedBlock& block) {
  constexpr size_t kRecords = 64;
  return block.size + (block.stacks.is_padded() ? padding_for(block.size) : 0) + kRecords;
}

bool DelayedFrees::push(Queue& queue, const DelayedBlock& block) {
  const os::Lock lock(mutex_);
  if (queue.blocks.is_full() && queue.gone > queue.blocks.size() / 4) {
    std::copy(queue.begin(), queue.end(), queue.blocks.begin());
    queue.blocks.truncate(queue.blocks.size() - queue.gone);
    queue.gone = 0;
  }
  if (!queue.blocks.make_room()) return false;
  queue.blocks.push(block);
  queue.bytes += charge_of(block);
  return true;
}

bool DelayedFrees::pop(Queue& queue, size_t limit, DelayedBlock& oldest) {
  {
    const os::Lock lock(mutex_);
    if (queue.bytes <= limit) return false;
    oldest = queue.blocks[queue.gone++];
    queue.bytes -= charge_of(oldest);
  }
  oldest.check(Noticed::kAtReuse);
  return true;
}

void DelayedFrees::forget_checksum(const char* start) {
  os::if_unlocked(mutex_, [&] {
    for (Queue& queue : queues_) {
      for (DelayedBlock* block = queue.end(); block != queue.begin();) {
        if ((--block)->start != start) continue;
        block->checksum = kNoChecksum;
        return;
      }
    }
  });
}

void DelayedFrees::check_all(Noticed noticed) {
  os::if_unlocked(mutex_, [&] {
    for (Queue& queue : queues_) {
      for (DelayedBlock& block : queue) {
        block.check(noticed);
        block.checksum = kNoChecksum;
      }
    }
  });
}

}  // namespace secheap
