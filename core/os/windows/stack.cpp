// Stack capture. In 64 bits it goes by cached rules where it can. In 32 bits it follows frame pointers, and
// there are no tables to cache. No word outside the stack is read as a frame.
#include "os/windows/system.h"

#include "base/bits.h"
#include "os/frame_rules.h"
#include "os/identity.h"
#include "os/system.h"
#include "os/windows/ntdll.h"
#include "os/windows/platform.h"
#include "os/windows/unwind_info.h"

namespace secheap::os {
namespace {

// The frames for the caller, without those in SecHeap's library.
class FrameList {
 public:
  FrameList(uintptr_t* frames, size_t capacity) : frames_(frames), capacity_(capacity) {
    const auto* headers = pointer_to<const IMAGE_NT_HEADERS>(address_of(&__ImageBase) + __ImageBase.e_lfanew);
    // A program that links the core has no library of SecHeap's.
    if ((headers->FileHeader.Characteristics & IMAGE_FILE_DLL) != 0)
      own_size_ = headers->OptionalHeader.SizeOfImage;
  }

  // False once it is full.
  SECHEAP_INLINE bool add(uintptr_t pc) {
    if (pc - address_of(&__ImageBase) >= own_size_) frames_[count_++] = pc;
    return count_ != capacity_;
  }

  [[nodiscard]] size_t count() const { return count_; }

 private:
  uintptr_t* frames_;
  size_t capacity_;
  size_t count_ = 0;
  size_t own_size_ = 0;
};

constinit std::atomic<bool> watches_modules{false};
constinit std::atomic<uint32_t> module_changes{0};

// LDR_DLL_NOTIFICATION_DATA, which is the same for a load and an unload.
struct ModuleChange {
  ULONG flags;
  const UNICODE_STRING* path;
  const UNICODE_STRING* name;
  void* base;
  ULONG size;
};

// At a load too, since the last module at that place may have run again after its notification.
void CALLBACK forget_module(ULONG /*reason*/, const ModuleChange* change, void* /*context*/) {
  ++module_changes;
  if (RuleCache* cache = RuleCache::get()) cache->forget(address_of(change->base), change->size);
}

}  // namespace

void watch_modules_for_stacks() {
  using Register = NTSTATUS(NTAPI*)(ULONG, decltype(&forget_module), void*, void**);
  if (watches_modules) return;
  const KeepLastError keep;
  void* found =
      reinterpret_cast<void*>(GetProcAddress(GetModuleHandleW(L"ntdll.dll"), "LdrRegisterDllNotification"));
  void* cookie = nullptr;
  watches_modules =
      found != nullptr && reinterpret_cast<Register>(found)(0, forget_module, nullptr, &cookie) >= 0;
}

uint64_t module_stamp(uintptr_t /*address*/) { return module_changes; }

#ifdef _WIN64

namespace {

SECHEAP_NOINLINE FrameRule find_or_read_rule(RuleCache& cache, uintptr_t pc) {
  FrameRule rule = cache.find(pc);
  if (rule.kind() != FrameRule::Kind::kUnknown) return rule;
  rule = read_frame_rule(pc);
  cache.add(pc, rule);
  return rule;
}

struct CachedStack : FrameList {
  SECHEAP_INLINE FrameRule find_rule(uintptr_t pc) { return find_or_read_rule(cache, pc); }
  [[nodiscard]] SECHEAP_INLINE bool can_read(uintptr_t address) const {
    return address >= low && address <= high - sizeof address;
  }

  RuleCache& cache;
  uintptr_t low;
  uintptr_t high;
};

SECHEAP_INLINE FrameRegisters current_registers() {
#ifdef __GNUC__
  FrameRegisters registers;
  asm volatile("mov %%rbp, %2; mov %%rsp, %1; lea 0(%%rip), %0; nop"
               : "=r"(registers.pc), "=r"(registers.sp), "=r"(registers.fp));
  return registers;
#else
  CONTEXT context;
  RtlCaptureContext(&context);
  return {context.Rip, context.Rsp, context.Rbp};
#endif
}

SECHEAP_NOINLINE size_t unwind_slowly(FrameList list) {
  const KeepLastError keep;
  CONTEXT context;
  RtlCaptureContext(&context);
  Unwinder unwinder(context);
  for (uintptr_t pc = unwinder.step(); pc != 0 && list.add(pc);) pc = unwinder.step();
  return list.count();
}

}  // namespace

void start_stack_cache() { RuleCache::open(); }

SECHEAP_NOINLINE size_t capture_stack(uintptr_t* frames, size_t capacity) {
  if (capacity == 0) return 0;
  RuleCache* cache = RuleCache::get();
  if (cache != nullptr && watches_modules.load(std::memory_order_acquire)) {
    const FrameRegisters start = current_registers();
    CachedStack stack{{frames, capacity}, *cache, start.sp, read_teb(offsetof(NT_TIB, StackBase))};
    // A program may switch stacks without telling the system.
    const bool is_on_known_stack =
        start.sp >= read_teb(offsetof(NT_TIB, StackLimit)) && start.sp < stack.high;
    if (is_on_known_stack && follow_rules(*cache, start, stack)) return stack.count();
  }
  return unwind_slowly({frames, capacity});
}

#else

void start_stack_cache() {}

#ifdef _MSC_VER
#pragma optimize("y", off)  // The walk begins at this function's own frame pointer.
#endif
SECHEAP_NOINLINE size_t capture_stack(uintptr_t* frames, size_t capacity) {
  struct Frame {
    uintptr_t caller;
    uintptr_t pc;
  };
#ifdef __GNUC__
  uintptr_t at = address_of(__builtin_frame_address(0));
#else
  uintptr_t at = address_of(_AddressOfReturnAddress()) - offsetof(Frame, pc);
#endif
  // A program may switch stacks without telling the system.
  if (capacity == 0 || at < read_teb(offsetof(NT_TIB, StackLimit))) return 0;
  const uintptr_t last = read_teb(offsetof(NT_TIB, StackBase)) - sizeof(Frame);
  FrameList list(frames, capacity);
  while (at <= last && at % alignof(Frame) == 0) {
    const Frame& frame = *pointer_to<const Frame>(at);
    if (frame.pc == 0 || !list.add(frame.pc) || frame.caller <= at) break;
    at = frame.caller;
  }
  return list.count();
}

#endif

}  // namespace secheap::os
