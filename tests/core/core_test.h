#pragma once

#include <gmock/gmock.h>

#include "base/random.h"
#include "config/active.h"
#include "heap/front/heap.h"
#include "start.h"

namespace secheap::test {

class CoreTest : public testing::Test {
 protected:
  CoreTest() {
    if (!runtime::is_started()) start_core();
  }
};

inline Random seeded(uint32_t seed) {
  Random random;
  random.rekey({{seed}});
  return random;
}

inline char* allocate(size_t size, Owner owner = 0) {
  return static_cast<char*>(heap::allocate(size, owner));
}
inline void release(void* block) { heap::deallocate(block, 0); }

}  // namespace secheap::test
