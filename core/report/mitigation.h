// What `tolerate` does ahead of a bug, as Windows' Fault Tolerant Heap does for a whole program: the blocks
// of the code that it names get padding, or a delayed free. Nothing here takes a lock.
#pragma once

#include <atomic>

#include "config/active.h"
#include "os/identity.h"
#include "report/violation.h"

namespace secheap {

// What is known of the code on each page. An entry holds until a module comes or goes.
class CallerCache {
 public:
  // The lowest two bits are the module's mitigations, and those above the traits are its number.
  static constexpr uint32_t kRuntime = 4;
  static constexpr uint32_t kLoader = 8;
  static constexpr unsigned kTraitBits = 4;

  // True if the code is known, and has none of these traits.
  [[nodiscard]] SECHEAP_INLINE bool lacks(uintptr_t pc, uint32_t traits) const {
    return (entries_[index_of(pc)].load(std::memory_order_relaxed) & (~kValueMask | traits)) == tag_of(pc);
  }
  uint32_t traits_of(uintptr_t pc);

 private:
  static constexpr size_t kEntries = 4096;
  static constexpr uint64_t kValueMask = 0xFFFF;

  static constexpr size_t index_of(uintptr_t pc) { return pc / os::kPageSize % kEntries; }
  SECHEAP_INLINE static uint64_t tag_of(uintptr_t pc) {
    return uint64_t{os::module_changes.load(std::memory_order_relaxed)} << 40 |
           uint64_t{pc / (os::kPageSize * kEntries)} << 16;
  }

  std::atomic<uint64_t> entries_[kEntries]{};
};

inline constinit CallerCache caller_cache;

// Which of the `wanted` mitigations the entries ask for at the current call. That depends on its first frame
// outside the runtimes, and `return_address`, if known, spares the search for it. With `by_signature`, the
// call's stack may also be the one that a signature was made from.
StackId mitigations_for_call(StackId wanted, bool by_signature, uintptr_t return_address = 0);

// The same for the fast paths, which make no call for code that they have met before.
SECHEAP_INLINE bool mitigates_call(StackId wanted, bool by_signature, uintptr_t return_address) {
  if (!by_signature && caller_cache.lacks(return_address, CallerCache::kRuntime | wanted >> kMitigationShift))
      [[likely]]
    return false;
  return mitigations_for_call(wanted, by_signature, return_address) != 0;
}

// Records the stack of a block that has these mitigations, deep enough to see past the runtimes.
StackId record_mitigated_stack(StackId mitigations);

}  // namespace secheap
