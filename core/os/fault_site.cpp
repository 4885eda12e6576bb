#include "os/fault_site.h"

#include "arch/abi.h"

namespace secheap::os {

FaultSite::FaultSite(const void* address, void* context)
    : context_(context),
      counter_(arch::program_counter(*static_cast<arch::Context*>(context))),
      is_wild_call_(counter_ == address_of(address)) {
  if (is_wild_call_) arch::leave_call(*static_cast<arch::Context*>(context_));
}

FaultSite::~FaultSite() {
  if (is_wild_call_) arch::reenter_call(*static_cast<arch::Context*>(context_), counter_);
}

uintptr_t FaultSite::instruction() const {
  return is_wild_call_ ? arch::program_counter(*static_cast<arch::Context*>(context_)) - 1 : counter_;
}

}  // namespace secheap::os
