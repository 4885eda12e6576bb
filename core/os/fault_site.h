#pragma once

#include <cstdint>

namespace secheap::os {

// The instruction to blame for a fault. No stack can be walked from the target of a wild call, so after one
// the context is the caller's for as long as this lasts.
class FaultSite {
 public:
  // `address` is the one that the fault names, if any, and `context` is its arch::Context.
  FaultSite(const void* address, void* context);
  ~FaultSite();
  FaultSite(const FaultSite&) = delete;
  FaultSite& operator=(const FaultSite&) = delete;

  [[nodiscard]] uintptr_t instruction() const;

 private:
  void* context_;
  uintptr_t counter_;
  bool is_wild_call_;
};

}  // namespace secheap::os
