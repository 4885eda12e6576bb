#pragma once

#include "os/pages.h"

namespace secheap::os {

// A global on pages of its own, which turns read-only once start-up has filled it.
template <class T>
struct alignas(kPageSize) Sealed {
  T value;

  bool seal() { return protect(this, sizeof *this, Access::kRead); }
  bool unseal() { return protect(this, sizeof *this, Access::kReadWrite); }
};

}  // namespace secheap::os
