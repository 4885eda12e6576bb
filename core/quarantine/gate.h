// The one gate through which a freed block becomes reusable, in the secure heap and over a native one. Every
// function that offers freed memory to a later allocation takes a Clearance, which only the gate can make.
#pragma once

#include "base/compiler.h"

namespace secheap {

class Clearance {
  friend class Gate;
  Clearance() = default;
};

class Gate {
 public:
  // For freed blocks that have served their time. Calls reuse(blocks, clearance).
  template <class Blocks, class Reuse>
  SECHEAP_INLINE static void pass(const Blocks& blocks, Reuse reuse) {
    reuse(blocks, Clearance());
  }
};

}  // namespace secheap
