#include "os/frame_rules.h"

#include "os/pages.h"

namespace secheap::os {

RuleCache* RuleCache::open() {
  RuleCache* cache = get();
  if (cache != nullptr) return cache;

  constexpr size_t kWithGuards = sizeof(RuleCache) + 2 * kGranule;
  char* start = reserve(kWithGuards);
  if (start == nullptr) return nullptr;
  auto* made = reinterpret_cast<RuleCache*>(start + kGranule);
  if (commit(made, sizeof *made) && instance_.compare_exchange_strong(cache, made)) return made;
  release(start, kWithGuards);
  return cache;
}

void RuleCache::add(uint64_t key, FrameRule rule) {
  if (key >> kKeyBits != 0) return;
  const auto put = [&](unsigned way) {
    entries_[index_of(key, way)].store(tag_of(key, way) << FrameRule::kBits | rule.bits(),
                                       std::memory_order_relaxed);
  };
  uint64_t mixture = 0;
  for (unsigned way = 0; way < kWays; ++way) {
    const uint64_t entry = entries_[index_of(key, way)].load(std::memory_order_relaxed);
    if (entry == 0) return put(way);
    mixture = std::rotl(mixture, 7) + entry;
  }
  // The victim depends on all four entries, so two busy keys do not evict each other for ever.
  put(static_cast<unsigned>((mixture * 0x9e3779b97f4a7c15) >> 32) % kWays);
}

void RuleCache::forget(uint64_t first_key, uint64_t count) {
  for (size_t index = 0; index < kEntries; ++index) {
    const uint64_t tag = entries_[index].load(std::memory_order_relaxed) >> FrameRule::kBits;
    const uint64_t key = (tag / kWays) << kIndexBits | (index ^ (tag % kWays));
    if (key - first_key < count) entries_[index].store(0, std::memory_order_relaxed);
  }
}

}  // namespace secheap::os
