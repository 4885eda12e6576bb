#include "preload/private/patcher.h"

#include <sys/mman.h>

#include <cstring>
#include <utility>

#include "base/bits.h"
#include "os/linux/syscall.h"
#include "os/pages.h"
#include "os/platform.h"
#include "preload/private/instruction.h"

namespace secheap::preload {
namespace {

using Flow = Instruction::Flow;

constexpr size_t kJumpSize = 5;
constexpr uint8_t kJump = 0xE9;
constexpr uint8_t kLandingPad[] = {0xF3, 0x0F, 0x1E, 0xFA};  // endbr64
constexpr uintptr_t kReach = 1024 * kMiB;

// What one function gets, within a jump's reach of it.
struct Stub {
  uint8_t to_replacement[8];
  const void* replacement;
  const void* return_address;
  uint8_t displaced[72];  // Its first instructions, and a jump to the rest.
};
static_assert(families::kMostPatches * sizeof(Stub) <= os::kGranule);

class Assembler {
 public:
  explicit Assembler(uint8_t* at) : at_(at) {}

  void copy(const uint8_t* bytes, size_t count) {
    std::memcpy(at_, bytes, count);
    at_ += count;
  }
  // An instruction that ends in the distance to `target`.
  void relative(std::initializer_list<uint8_t> opcode, const void* target) {
    copy(opcode.begin(), opcode.size());
    at_ += sizeof(int32_t);
    aim(sizeof(int32_t), target);
  }
  // Sets the distance that starts this many bytes before the end of the last instruction.
  void aim(size_t from_end, const void* target) const {
    const auto distance = static_cast<int32_t>(address_of(target) - address_of(at_));
    std::memcpy(at_ - from_end, &distance, sizeof distance);
  }

 private:
  uint8_t* at_;
};

bool has_shadow_stack() {
  uintptr_t pointer = 0;
  asm volatile("rdsspq %0" : "+r"(pointer));  // It does nothing without one.
  return pointer != 0;
}

uint8_t* patch_site(void* function) {
  auto* code = static_cast<uint8_t*>(function);
  return std::memcmp(code, kLandingPad, sizeof kLandingPad) == 0 ? code + sizeof kLandingPad : code;
}

// The jump may cover padding after a short function, but nothing that a branch leads to.
bool has_room(const uint8_t* site, const uint8_t* end) {
  if (end <= site) return false;
  const uint8_t* at = site;
  while (at < end || at < site + kJumpSize) {
    const Instruction instruction = decode(at);
    if (at >= end && instruction.flow != Flow::kPadding) return false;
    if (instruction.is_direct_branch() && instruction.target > site && instruction.target < site + kJumpSize)
      return false;
    if (at < end && at + instruction.length > end) return false;
    at += instruction.length;
  }
  return true;
}

// A call has to return into the function itself, where an exception can unwind.
bool move_call(const Instruction& call, const uint8_t* next, Stub& stub, Assembler& out) {
  if (call.target == nullptr || has_shadow_stack()) return false;
  stub.return_address = next;
  out.relative({0xFF, 0x35}, static_cast<const void*>(&stub.return_address));
  call.flow == Flow::kCall ? out.relative({kJump}, call.target) : out.relative({0xFF, 0x25}, call.target);
  return true;
}

bool move_first_instructions(const uint8_t* site, Stub& stub) {
  Assembler out(stub.displaced);
  out.copy(kLandingPad, sizeof kLandingPad);
  const uint8_t* at = site;
  while (at < site + kJumpSize) {
    const Instruction instruction = decode(at);
    const uint8_t* next = at + instruction.length;
    if (instruction.flow == Flow::kLoop) return false;
    if (instruction.flow == Flow::kCall || instruction.flow == Flow::kIndirectCall)
      return move_call(instruction, next, stub, out);
    if (instruction.flow == Flow::kJump) {
      out.relative({kJump}, instruction.target);
    } else if (instruction.flow == Flow::kConditionalJump) {
      out.relative({0x0F, static_cast<uint8_t>(0x80 | instruction.condition)}, instruction.target);
    } else {
      out.copy(at, instruction.length);
      if (instruction.displacement_at != 0)
        out.aim(instruction.length - instruction.displacement_at, instruction.target);
    }
    at = next;
  }
  out.relative({kJump}, at);
  return true;
}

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

bool prepare(std::span<const families::Patch> patches, const size_t* sizes, Stub* stubs, TextWriter& cause) {
  for (size_t at = 0; at < patches.size(); ++at) {
    auto* function = static_cast<uint8_t*>(*patches[at].original);
    const uintptr_t distance = address_of(function) - address_of(stubs) + kReach + kReach / 2;
    if (distance > 3 * kReach || !has_room(patch_site(function), function + sizes[at]) ||
        !move_first_instructions(patch_site(function), stubs[at])) {
      cause << "its " << patches[at].name << " has no room for a jump";
      return false;
    }
    stubs[at].replacement = patches[at].replacement;
    Assembler(stubs[at].to_replacement)
        .relative({0xFF, 0x25}, static_cast<const void*>(&stubs[at].replacement));
  }
  return true;
}

// The code stays executable meanwhile: a system that forbids new code might not let it become so again.
bool write_jumps(std::span<const families::Patch> patches, Stub* stubs, TextWriter& cause) {
  const uint8_t* low = patch_site(*patches[0].original);
  const uint8_t* high = low;
  for (const families::Patch& patch : patches) {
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
    Assembler(site).relative({kJump}, stubs[at].to_replacement);
  }
  if (!protect(low, high, PROT_READ | PROT_EXEC)) protect(low, high, PROT_READ | PROT_EXEC);
  return true;
}

}  // namespace

bool patch_functions(std::span<const families::Patch> patches, const size_t* sizes, uintptr_t module,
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
