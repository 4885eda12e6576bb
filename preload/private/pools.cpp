// A program that asks for a pool's switch has that pool. libc takes the environment anew after this library
// has started, so where `secheap run` has not set the switch, the answer is given here.
#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include "api/coverage.h"
#include "preload/mode.h"
#include "preload/next.h"

namespace secheap::preload {
namespace {

const char* answer(PoolSwitchIndex index, const char* found) {
  if (found == nullptr && coverage::replaces_allocators()) found = kPoolSwitches[index].value;
  const coverage::Pool on = found == nullptr ? coverage::Pool::kOn : coverage::Pool::kOnByUser;
  coverage::note_pool(index, found != nullptr && turns_off(index, found) ? coverage::Pool::kOff : on);
  return found;
}

bool is_named(const char* name, const char* wanted) {
  return wanted != nullptr && name[0] == wanted[0] && std::strcmp(name, wanted) == 0 && !is_left_alone();
}

}  // namespace

SECHEAP_EXPORT char* getenv(const char* name) noexcept {
  const char* found = SECHEAP_NEXT(getenv)(name);
  for (const PoolSwitchIndex index : {kPythonPools, kPhpPools, kGlibSlices}) {
    const PoolSwitch& pool = kPoolSwitches[index];
    if (is_named(name, pool.variable)) found = answer(index, found);
    if (found == nullptr && is_named(name, pool.companion) && coverage::replaces_allocators() &&
        SECHEAP_NEXT(getenv)(pool.variable) == nullptr)
      found = kCompanionValue;
  }
  return const_cast<char*>(found);
}

}  // namespace secheap::preload
