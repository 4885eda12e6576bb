// A program that asks for a pool's switch has that pool. The answer is given here, and the environment stays
// as it is: a child may be a program that cannot bear the switch.
#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include "api/coverage.h"
#include "preload/mode.h"
#include "preload/next.h"
#include "preload/private/elf_module.h"

namespace secheap::preload {
namespace {

bool has_free_threaded_python() {
  bool found = false;
  for_each_module(
      [&](const ElfModule& module) { found = found || module.find(kFreeThreadedMarker) != nullptr; });
  return found;
}

const char* answer(PoolSwitchIndex index, const char* found) {
  if (index == kPythonPools && has_free_threaded_python()) {
    coverage::note_free_threaded_python();
    return found;
  }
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
