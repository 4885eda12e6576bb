#include "heap/front/poisoned_pointer.h"

#include "heap/front/parts.h"
#include "native/native_quarantine.h"
#include "os/system.h"
#include "report/report.h"

namespace secheap::heap {
namespace {

// No table is written on a free, so this looks at every record. Its own frame lies outside the hints.
SECHEAP_NOINLINE bool find_poisoned_block(Violation& violation) {
  AddressRange hints;
  if constexpr (!kIs64Bit) hints = os::stack_above(&violation, 8 * kKiB);
  PoisonSearch search(violation.address, hints);
  process_heap.regions.for_each([&search](const Region& region) { region.show_blocks(search); });
  NativeQuarantine::show_blocks(search);
  return search.describe(violation);
}

}  // namespace

bool report_poisoned_pointer(const void* address, Noticed noticed, uintptr_t instruction) {
  Violation violation{Kind::kUseAfterFree, noticed, address};
  if (!find_poisoned_block(violation)) return false;
  violation.note = "the pointer was read from a freed block";
  violation.instruction = instruction;
  violation.is_confined = noticed == Noticed::kAtFree || noticed == Noticed::kAtRealloc;
  violation.is_fatal = !violation.is_confined;
  report(violation);
  return true;
}

}  // namespace secheap::heap
