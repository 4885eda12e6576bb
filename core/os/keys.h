#pragma once

#include "base/random.h"
#include "os/system.h"

namespace secheap::os {

inline void rekey(Random& random) {
  Random::Key key{};
  entropy(&key, sizeof key);
  random.rekey(key);
}

}  // namespace secheap::os
