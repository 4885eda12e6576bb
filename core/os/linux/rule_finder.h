#pragma once

#include "os/frame_rules.h"

namespace secheap::os {

// Finds rules for one walk, in the cache or else in the unwind tables.
//
// No entry of the cache can go stale, so nothing has to watch dlclose. Only code that can never be unloaded
// is keyed by its address. Other code is keyed by its module's build id and its offset, and code that has no
// build id is not cached.
class RuleFinder {
 public:
  // Never unknown.
  FrameRule find(RuleCache& cache, uintptr_t pc);

 private:
  bool enter_module(uintptr_t pc);

  // The last module that was looked up. It has a frame on this stack, and so stays loaded during the walk.
  uintptr_t start_ = 0;
  size_t size_ = 0;
  const void* link_map_ = nullptr;
  uint64_t build_ = 0;
};

}  // namespace secheap::os
