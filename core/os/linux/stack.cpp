// Stack capture by cached rules, or else by the whole rows of the unwind tables. Neither allocates, faults or
// needs frame pointers.
#include <sys/auxv.h>

#include <algorithm>

#include "os/linux/checked_memory.h"
#include "os/linux/eh_frame.h"
#include "os/linux/rule_finder.h"
#include "os/linux/syscall.h"
#include "os/system.h"

// The linker's names for the ends of this library.
extern "C" [[gnu::visibility("hidden")]] const char __ehdr_start[], __etext[];  // NOLINT

namespace secheap::os {
namespace {

// The pages of the thread's own stack that are known to be readable, from its top down.
struct KnownStack {
  uintptr_t low;
  uintptr_t high;
  bool is_whole;
};

[[gnu::tls_model("initial-exec")]] constinit thread_local KnownStack known_stack{};

// The kernel's random bytes lie at the top of the first thread's stack, and another thread's variables at the
// top of its own. Coroutines and signal handlers may run on stacks that come and go, so those are not noted.
SECHEAP_NOINLINE void extend_known_stack(uintptr_t sp) {
  KnownStack& known = known_stack;
  if (known.high == 0) {
    const bool is_first = system_call(SYS_gettid) == system_call(SYS_getpid);
    known.high = known.low = align_down(is_first ? getauxval(AT_RANDOM) : address_of(&known), 8);
  }
  while (!known.is_whole && known.low - sp - 1 < kMiB) {
    const uintptr_t page = align_down(known.low - 1, kPageSize);
    known.is_whole = !is_readable(pointer_to(page));
    if (!known.is_whole) known.low = page;
  }
}

SECHEAP_INLINE CheckedMemory memory_above(uintptr_t sp) {
  const KnownStack& known = known_stack;
  if (sp - known.low >= known.high - known.low) extend_known_stack(sp);
  return {sp, sp - known.low < known.high - known.low ? known.high : align_up(sp + 8, kPageSize)};
}

// What follow_rules() asks for.
struct Walk {
  SECHEAP_INLINE bool add(uintptr_t pc) {
    if (pc - address_of(__ehdr_start) < address_of(__etext) - address_of(__ehdr_start)) return true;
    frames[count++] = pc;
    return count != capacity;
  }
  SECHEAP_INLINE FrameRule find_rule(uintptr_t pc) { return finder.find(*RuleCache::get(), pc); }
  SECHEAP_INLINE bool can_read(uintptr_t address) { return memory.has_word(address); }

  uintptr_t* frames;
  size_t capacity;
  CheckedMemory& memory;
  RuleFinder& finder;
  size_t count = 0;
};

// Zero stands for a value that is not known. `values` has the registers, and then the CFA.
uintptr_t evaluate(RegisterRule rule, const uintptr_t* values, CheckedMemory& memory) {
  if (rule.base > RegisterRule::kCfa) return 0;
  const uintptr_t sum = values[rule.base] + rule.offset;
  if (!rule.is_saved) return sum;
  return memory.has_word(sum) ? load_word(pointer_to(sum)) + rule.addend : 0;
}

SECHEAP_NOINLINE size_t follow_rows(Walk walk) {
  // Wrong tables may lead round in a circle, through frames that are left out.
  constexpr size_t kMostOwnFrames = 64;
  uintptr_t values[kRegisterCount + 1] = {};
  asm volatile(
      "mov %%rbx, 3*8(%0); mov %%rbp, 6*8(%0); mov %%rsp, 7*8(%0); mov %%r12, 12*8(%0); mov %%r13, 13*8(%0);"
      "mov %%r14, 14*8(%0); mov %%r15, 15*8(%0); lea (%%rip), %%rax; mov %%rax, 16*8(%0)"
      :
      : "D"(values)
      : "rax", "memory");
  UnwindRow row;
  for (size_t step = 0; step < walk.capacity + kMostOwnFrames; ++step) {
    const uintptr_t pc = values[kReturnAddress];
    if (pc == 0 || !walk.add(pc) || !read_unwind_row(row.is_signal_frame ? pc + 1 : pc, row)) break;
    const uintptr_t cfa = values[RegisterRule::kCfa] = evaluate(row.cfa, values, walk.memory);
    values[kReturnAddress] = 0;
    uintptr_t caller[kRegisterCount];
    for (size_t at = 0; at < kRegisterCount; ++at) {
      const RegisterRule rule = row.registers[at];
      const uintptr_t unchanged = at == kRsp ? cfa : values[at];
      caller[at] = rule.base == RegisterRule::kUnchanged ? unchanged : evaluate(rule, values, walk.memory);
    }
    std::ranges::copy(caller, values);
  }
  return walk.count;
}

}  // namespace

void start_stack_cache() { RuleCache::open(); }

SECHEAP_NOINLINE size_t capture_stack(uintptr_t* frames, size_t capacity) {
  if (capacity == 0) return 0;
  // Asking for the frame's address makes this function save its caller's rbp there.
  const FrameRegisters start{address_of(__builtin_return_address(0)), address_of(__builtin_dwarf_cfa()),
                             *static_cast<const uintptr_t*>(__builtin_frame_address(0))};
  CheckedMemory memory = memory_above(address_of(&start));
  RuleFinder finder;
  Walk walk{frames, capacity, memory, finder};
  const RuleCache* cache = RuleCache::get();
  if (cache != nullptr && follow_rules(*cache, start, walk)) return walk.count;
  return follow_rows({frames, capacity, memory, finder});
}

}  // namespace secheap::os
