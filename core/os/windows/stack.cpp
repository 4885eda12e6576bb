// Stack capture. In 64 bits it goes by cached rules where it can. In 32 bits it follows frame pointers, and
// there are no tables to cache. No word outside the stack is read as a frame.
#include "os/windows/system.h"

#include "base/bits.h"
#include "os/frame_rules.h"
#include "os/identity.h"
#include "os/pages.h"
#include "os/system.h"
#include "os/windows/ntdll.h"
#include "os/windows/platform.h"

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

// RtlPcToFileHeader would know, but it can wait for the loader lock.
bool is_in_module(uintptr_t address) {
  MEMORY_BASIC_INFORMATION region;
  return VirtualQuery(pointer_to(address), &region, sizeof region) != 0 && region.Type == MEM_IMAGE;
}

// Where the readable pages that begin at `address` end. Zero if there are none.
uintptr_t end_of_readable(uintptr_t address) {
  MEMORY_BASIC_INFORMATION region;
  const bool is_readable = VirtualQuery(pointer_to(address), &region, sizeof region) != 0 &&
                           region.State == MEM_COMMIT &&
                           (region.Protect & (PAGE_NOACCESS | PAGE_EXECUTE | PAGE_GUARD)) == 0;
  return is_readable ? address_of(region.BaseAddress) + region.RegionSize : 0;
}

// Says whether a part of the tables can be read, and remembers the last range that could.
class TableMemory {
 public:
  bool has(const void* start, size_t size) {
    const uintptr_t at = address_of(start);
    if (at - start_ >= size_) {
      start_ = align_down(at, kPageSize);
      size_ = larger(end_of_readable(at), start_) - start_;
    }
    // No table is as long as a page.
    return size_ != 0 && (at + size <= start_ + size_ || end_of_readable(start_ + size_) != 0);
  }

 private:
  uintptr_t start_ = 0;
  size_t size_ = 0;
};

bool read_unwind_row(uintptr_t pc, TableMemory& tables, UnwindRow& row) {
  DWORD64 base = 0;
  const RUNTIME_FUNCTION* function = RtlLookupFunctionEntry(pc, &base, nullptr);
  // A module's function that has no table is a leaf, which a fault has interrupted. A call to a kernel
  // address, as through poison, leaves the stack as a leaf has it.
  const bool is_in_kernel = ~pc >> arch::kAddressBits == 0;
  return (function != nullptr || is_in_kernel || is_in_module(pc)) &&
         arch::read_unwind_row(base, function, pc, tables, row);
}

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

struct UncachedStack : FrameList {
  static constexpr bool kMayChange = false;

  bool read_row(uintptr_t pc, UnwindRow& row) { return read_unwind_row(pc, tables, row); }
  [[nodiscard]] bool can_read(uintptr_t address) const {
    return address >= low && address < high && address % sizeof address == 0;
  }

  uintptr_t low;
  uintptr_t high;
  TableMemory tables{};
};

SECHEAP_NOINLINE size_t unwind_slowly(uintptr_t* frames, size_t capacity) {
  const KeepLastError keep;
  const uintptr_t sp = arch::own_frame_registers().sp;
  UncachedStack stack{{frames, capacity}, sp, end_of_readable(sp)};
  follow_rows(stack, capacity);
  return stack.count();
}

}  // namespace

// Code that is in no module gets kUnusual, since nothing tells when it goes.
FrameRule read_frame_rule(uintptr_t pc) {
  const KeepLastError keep;
  TableMemory tables;
  UnwindRow row;
  return is_in_module(pc) && read_unwind_row(pc, tables, row) ? FrameRule::of(row)
                                                              : FrameRule(FrameRule::Kind::kUnusual);
}

void start_stack_cache() { RuleCache::open(); }

SECHEAP_NOINLINE size_t capture_stack(uintptr_t* frames, size_t capacity) {
  if (capacity == 0) return 0;
  RuleCache* cache = RuleCache::get();
  if (cache != nullptr && watches_modules.load(std::memory_order_acquire)) {
    const arch::FrameRegisters start = arch::own_frame_registers();
    CachedStack stack{{frames, capacity}, *cache, start.sp, read_teb(offsetof(NT_TIB, StackBase))};
    // A program may switch stacks without telling the system.
    const bool is_on_known_stack =
        start.sp >= read_teb(offsetof(NT_TIB, StackLimit)) && start.sp < stack.high;
    if (is_on_known_stack && follow_rules(*cache, start, stack)) return stack.count();
  }
  return unwind_slowly(frames, capacity);
}

#else

void start_stack_cache() {}

AddressRange stack_above(const void* local, size_t most) {
  const uintptr_t start = address_of(local);
  const uintptr_t end = read_teb(offsetof(NT_TIB, StackBase));
  const bool is_on_known_stack = start >= read_teb(offsetof(NT_TIB, StackLimit)) && start < end;
  return {start, is_on_known_stack ? smaller<size_t>(most, end - start) : 0};
}

#ifdef _MSC_VER
#pragma optimize("y", off)  // The walk begins at this function's own frame pointer.
#endif
SECHEAP_NOINLINE size_t capture_stack(uintptr_t* frames, size_t capacity) {
  struct Frame {
    uintptr_t caller;
    uintptr_t pc;
  };
  uintptr_t at = SECHEAP_FRAME_RECORD;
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
