// Puts a jump at the start of functions. A program calls its own allocator directly, so no symbol would do.
#include <sys/mman.h>

#include <utility>

#include "arch/code.h"
#include "base/bits.h"
#include "os/linux/syscall.h"
#include "os/pages.h"
#include "os/platform.h"
#include "preload/parts.h"

namespace secheap::preload {
namespace {

using arch::Assembler, arch::kJumpSize, arch::patch_site;

constexpr uintptr_t kReach = arch::kJumpReach / 2;

// What one function gets, within a jump's reach of it.
struct Stub {
  uint8_t to_replacement[arch::kIndirectJumpSize];
  const void* replacement;
  const void* return_address;
  uint8_t displaced[arch::kMostMovedBytes];  // The function's first instructions, and a jump to the rest.
};
static_assert(allocators::kMaxPatches * sizeof(Stub) <= os::kGranule);

Stub* map_near(uintptr_t module) {
  for (uintptr_t gap = os::kGranule; gap < smaller(kReach / 2, module); gap *= 2) {
    char* stubs = os::map(os::kGranule, pointer_to(align_down(module - gap, os::kGranule)));
    if (stubs == nullptr) break;
    if (address_of(stubs) - (module - smaller(module, kReach)) < 2 * kReach)
      return reinterpret_cast<Stub*>(stubs);
    os::release(stubs, os::kGranule);
  }
  return nullptr;
}

bool protect(const void* from, const void* to, int access) {
  const uintptr_t start = align_down(address_of(from), os::kPageSize);
  return os::system_call(SYS_mprotect, start, align_up(address_of(to), os::kPageSize) - start, access) == 0;
}

bool prepare(std::span<const allocators::Patch> patches, const size_t* sizes, Stub* stubs,
             TextWriter& cause) {
  for (size_t at = 0; at < patches.size(); ++at) {
    auto* function = static_cast<uint8_t*>(*patches[at].original);
    const uintptr_t distance = address_of(function) - address_of(stubs) + kReach + kReach / 2;
    if (distance > 3 * kReach || !arch::has_room_for_jump(patch_site(function), function + sizes[at]) ||
        !Assembler(stubs[at].displaced).move_prologue(patch_site(function), stubs[at].return_address)) {
      cause << "its " << patches[at].name << " has no room for a jump";
      return false;
    }
    stubs[at].replacement = patches[at].replacement;
    Assembler(stubs[at].to_replacement).jump_through(&stubs[at].replacement);
  }
  return true;
}

// The code stays executable meanwhile: a system that forbids new code might not let it become so again.
bool write_jumps(std::span<const allocators::Patch> patches, Stub* stubs, TextWriter& cause) {
  const uint8_t* low = patch_site(*patches[0].original);
  const uint8_t* high = low;
  for (const allocators::Patch& patch : patches) {
    low = smaller<const uint8_t*>(low, patch_site(*patch.original));
    high = larger<const uint8_t*>(high, patch_site(*patch.original) + kJumpSize);
  }
  if (!protect(stubs, stubs + patches.size(), PROT_READ | PROT_EXEC) ||
      !protect(low, high, PROT_READ | PROT_WRITE | PROT_EXEC)) {
    cause << "the system forbids changing code";
    return false;
  }
  for (size_t at = 0; at < patches.size(); ++at) {
    uint8_t* site = patch_site(std::exchange(*patches[at].original, stubs[at].displaced));
    Assembler(site).jump(stubs[at].to_replacement);
  }
  if (!protect(low, high, PROT_READ | PROT_EXEC)) protect(low, high, PROT_READ | PROT_EXEC);
  return true;
}

}  // namespace

bool patch_functions(std::span<const allocators::Patch> patches, const size_t* sizes, uintptr_t module,
                     TextWriter& cause) {
  if (!os::is_only_thread()) {
    cause << "other threads are running";
    return false;
  }
  Stub* stubs = map_near(module);
  if (stubs == nullptr) {
    cause << "there is no room near its code";
    return false;
  }
  if (prepare(patches, sizes, stubs, cause) && write_jumps(patches, stubs, cause)) return true;
  os::release(stubs, os::kGranule);
  return false;
}

}  // namespace secheap::preload
