// Stack capture by cached rules, or else by the whole rows of the unwind tables. Neither allocates, faults or
// needs frame pointers.
#include <dlfcn.h>
#include <link.h>
#include <sys/auxv.h>

#include <span>

#include "os/linux/eh_frame.h"
#include "os/linux/syscall.h"
#include "os/linux/system.h"
#include "os/system.h"

// The linker's names for the ends of this library.
extern "C" [[gnu::visibility("hidden")]] const char __ehdr_start[], __etext[];  // NOLINT

namespace secheap::os {
namespace {

using Kind = FrameRule::Kind;

// Keys from here up are no addresses.
constexpr uint64_t kFirstBuildKey = uint64_t{1} << (RuleCache::kKeyBits - 1);

// The loader lists modules in the order of their loading. Those ahead of its own entry came with the program,
// and their links never change.
bool is_permanent(const void* module) {
  dl_find_object loader;
  if (_dl_find_object(pointer_to(getauxval(AT_BASE)), &loader) != 0) return false;
  for (const link_map* entry = loader.dlfo_link_map; entry != nullptr; entry = entry->l_prev) {
    if (entry == module) return true;
  }
  return false;
}

// Zero if the module has none.
uint64_t hash_of_build_id(const dl_find_object& found) {
  const std::span<const uint8_t> id = build_id_of(found, false);
  if (id.size() < 8) return 0;
  const uint64_t hash = load_word(id.data()) * 0x9e3779b97f4a7c15 + load_word(&id[id.size() - 8]);
  return hash ^ hash >> 32;
}

// Finds rules for one walk, in the cache or else in the unwind tables.
//
// No entry of the cache can go stale, so nothing has to watch dlclose. Only code that can never be unloaded
// is keyed by its address. Other code is keyed by its module's build id and its offset, and code that has no
// build id is not cached.
class RuleFinder {
 public:
  // Never unknown.
  FrameRule find(RuleCache& cache, uintptr_t pc);

 private:
  bool enter_module(uintptr_t pc);

  // The last module that was looked up. It has a frame on this stack, and so stays loaded during the walk.
  uintptr_t start_ = 0;
  size_t size_ = 0;
  const void* link_map_ = nullptr;
  uint64_t build_ = 0;
};

bool RuleFinder::enter_module(uintptr_t pc) {
  dl_find_object found;
  if (_dl_find_object(pointer_to(pc - 1), &found) != 0) return false;
  start_ = address_of(found.dlfo_map_start);
  size_ = address_of(found.dlfo_map_end) - start_;
  link_map_ = found.dlfo_link_map;
  build_ = hash_of_build_id(found);
  return true;
}

SECHEAP_NOINLINE FrameRule RuleFinder::find(RuleCache& cache, uintptr_t pc) {
  if (pc - 1 - start_ >= size_) {
    if (const FrameRule known = cache.find(pc); known.kind() != Kind::kUnknown) return known;
    if (!enter_module(pc)) return FrameRule(Kind::kOutermost);  // Generated code, or no code at all.
  }

  const uint64_t build_key = kFirstBuildKey + (build_ + pc - start_) % kFirstBuildKey;
  FrameRule rule = build_ != 0 ? cache.find(build_key) : FrameRule();
  if (rule.kind() == Kind::kUnknown) rule = cache.find(pc);
  if (rule.kind() != Kind::kUnknown) return rule;

  rule = read_frame_rule(pc);
  if (is_permanent(link_map_)) {
    if (pc < kFirstBuildKey) cache.add(pc, rule);
  } else if (build_ != 0) {
    cache.add(build_key, rule);
  }
  return rule;
}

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

// What follow_rules() and follow_rows() ask for.
struct Walk {
  static constexpr bool kMayChange = true;

  SECHEAP_INLINE bool add(uintptr_t pc) {
    if (pc - address_of(__ehdr_start) < address_of(__etext) - address_of(__ehdr_start)) return true;
    frames[count++] = pc;
    return count != capacity;
  }
  SECHEAP_INLINE FrameRule find_rule(uintptr_t pc) { return finder.find(*RuleCache::get(), pc); }
  SECHEAP_INLINE bool can_read(uintptr_t address) { return memory.has_word(address); }
  static bool read_row(uintptr_t pc, UnwindRow& row) { return read_unwind_row(pc, row); }

  uintptr_t* frames;
  size_t capacity;
  CheckedMemory& memory;
  RuleFinder& finder;
  size_t count = 0;
};

SECHEAP_NOINLINE size_t unwind_slowly(Walk walk) {
  follow_rows(walk, walk.capacity);
  return walk.count;
}

}  // namespace

void start_stack_cache() { RuleCache::open(); }

SECHEAP_NOINLINE size_t capture_stack(uintptr_t* frames, size_t capacity) {
  if (capacity == 0) return 0;
  // Asking for the frame's address makes this function save its caller's frame pointer there.
  const arch::FrameRegisters start{address_of(__builtin_return_address(0)), address_of(__builtin_dwarf_cfa()),
                                   *static_cast<const uintptr_t*>(__builtin_frame_address(0))};
  CheckedMemory memory = memory_above(address_of(&start));
  RuleFinder finder;
  Walk walk{frames, capacity, memory, finder};
  const RuleCache* cache = RuleCache::get();
  if (cache != nullptr && follow_rules(*cache, start, walk)) return walk.count;
  return unwind_slowly({frames, capacity, memory, finder});
}

}  // namespace secheap::os
