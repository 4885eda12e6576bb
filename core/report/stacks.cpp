#include "report/stacks.h"

#include <algorithm>
#include <atomic>
#include <new>

#include "base/bits.h"
#include "config/active.h"
#include "os/pages.h"
#include "os/system.h"

namespace secheap {
namespace {

constexpr std::string_view kRuntimes[] = {
    "libc.so*",       "libc-2.*.so", "ld-linux*",      "libpthread.so*", "libdl.so*",
    "libm.so*",       "libstdc++*",  "libc++.*",       "libc++abi.*",    "libgcc_s*",
    "libsecheap.so*", "ntdll.dll",   "kernel32.dll",   "kernelbase.dll", "ucrtbase*.dll",
    "msvcr*.dll",     "msvcp*.dll",  "vcruntime*.dll", "api-ms-win-*",   "libwinpthread-*.dll"};

constexpr size_t kMostRemembered = 256;

struct Remembered {
  std::atomic<bool> is_ready;
  uintptr_t bias;
  os::Location location;
};

void copy_module(os::Location& to, const os::Location& from) {
  to.module << from.module.view();
  to.name << from.name.view();
  to.build_id << from.build_id.view();
  to.start = from.start;
  to.size = from.size;
}

constinit LazyTable<Remembered, kMostRemembered> remembered;
constinit std::atomic<size_t> remembered_count{0};

const Remembered* recall(uintptr_t address) {
  for (size_t index = smaller(remembered_count.load(), kMostRemembered); index-- > 0;) {
    const Remembered& module = remembered.get()[index];
    if (module.is_ready && address - module.location.start < module.location.size) return &module;
  }
  return nullptr;
}

void remember(uintptr_t address) {
  const Scratch scratch;
  if (!scratch || remembered.get() == nullptr) return;
  os::Location& location = (*scratch).location;
  if (!os::locate(address, location)) return;
  const size_t index = remembered_count++;
  if (index >= kMostRemembered) return;
  os::complete_path(location, (*scratch).path_search);
  Remembered& module = remembered.get()[index];
  copy_module(*new (&module.location) os::Location, location);
  module.bias = address - location.offset;
  module.is_ready = true;
}

// Lets these frames be located after their modules have been unloaded. Takes no lock.
void remember_modules(std::span<const uintptr_t> frames) {
  for (const uintptr_t frame : frames) {
    if (remembered_count < kMostRemembered && recall(frame - 1) == nullptr) remember(frame - 1);
  }
}

// A stack's id is its entry's offset in the store, in words, and below that the number of its frames.
constexpr unsigned kCountBits = 6;
constexpr size_t kWord = sizeof(uintptr_t);
constexpr size_t kFullSize = kIs64Bit ? 32 * kMiB : 8 * kMiB;
// Sampled blocks alone need little, and Windows charges for all of it.
constexpr size_t kSamplingSize = 512 * kKiB;
constexpr size_t kBytesPerRoot = 512;
static_assert(kMaxStackDepth < 1U << kCountBits &&
              (kFullSize / kWord) << kCountBits <= 1U << kMitigationShift);

using StackLink = std::atomic<StackId>;

// The entries form binary trees, in which each further bit of a stack's hash picks a child. So a search stays
// short as the store fills, and nothing is ever moved. The frames follow the entry, and never change once a
// link leads to it.
struct alignas(uintptr_t) Entry {
  StackLink children[2];
};

// The trees' roots follow the store, and the entries follow those.
struct Store {
  uint32_t size;
  uint32_t root_bits;
  alignas(kCacheLine) std::atomic<uint32_t> used;
};

constinit std::atomic<Store*> the_store{nullptr};

SECHEAP_COLD Store* make_store() {
  const bool records_all = recorded_depth() != 0 || violation_policy().mitigates();
  const size_t size = records_all ? kFullSize : kSamplingSize;
  const size_t with_guards = size + 2 * os::kGranule;
  char* start = os::reserve(with_guards);
  if (start == nullptr) return nullptr;
  Store* store = nullptr;
  if (os::commit(start + os::kGranule, size)) {
    auto* made = reinterpret_cast<Store*>(start + os::kGranule);
    const size_t roots = size / kBytesPerRoot;
    made->size = static_cast<uint32_t>(size);
    made->root_bits = std::countr_zero(roots);
    made->used.store(static_cast<uint32_t>(sizeof(Store) + roots * sizeof(StackLink)),
                     std::memory_order_relaxed);
    if (the_store.compare_exchange_strong(store, made, std::memory_order_acq_rel)) {
      if (records_all) os::start_stack_cache();
      return made;
    }
  }
  os::release(start, with_guards);
  return store;
}

size_t count_of(StackId stack) { return stack % (1U << kCountBits); }
Entry& entry_of(Store& store, StackId stack) {
  return *pointer_to<Entry>(address_of(&store) + (stack >> kCountBits) * kWord);
}
uintptr_t* frames_in(Entry& entry) { return reinterpret_cast<uintptr_t*>(&entry + 1); }

SECHEAP_INLINE bool holds(Store& store, StackId stack, std::span<const uintptr_t> frames) {
  if (count_of(stack) != frames.size()) return false;
  const uintptr_t* stored = frames_in(entry_of(store, stack));
  uintptr_t difference = 0;
  for (size_t i = 0; i < frames.size(); ++i) difference |= stored[i] ^ frames[i];
  return difference == 0;
}

SECHEAP_NOINLINE StackId make_entry(Store& store, std::span<const uintptr_t> frames) {
  const auto size = static_cast<uint32_t>(sizeof(Entry) + frames.size_bytes());
  uint32_t offset = store.used.load(std::memory_order_relaxed);
  do {
    if (size > store.size - offset) return 0;
  } while (!store.used.compare_exchange_weak(offset, offset + size, std::memory_order_relaxed));
  const auto stack = static_cast<StackId>((offset / kWord) << kCountBits | frames.size());
  uintptr_t* stored = frames_in(entry_of(store, stack));
  for (size_t i = 0; i < frames.size(); ++i) stored[i] = frames[i];
  // A plugin may be gone by the time that its bug is noticed.
  if (violation_policy().may_carry_on) remember_modules(frames);
  return stack;
}

}  // namespace

bool locate_frame(uintptr_t frame, os::Location& location) {
  location.clear();
  if (os::locate(frame - 1, location)) return true;
  const Remembered* module = recall(frame - 1);
  if (module == nullptr) return false;
  copy_module(location, module->location);
  location.offset = frame - 1 - module->bias;
  return true;
}

bool locate_frame_fully(uintptr_t frame, Buffers& buffers) {
  if (!locate_frame(frame, buffers.location)) return false;
  os::complete_path(buffers.location, buffers.path_search);
  return true;
}

bool is_runtime_module(std::string_view name) {
  return std::ranges::any_of(
      kRuntimes, [name](std::string_view pattern) { return matches_pattern(pattern, name, true); });
}

StackId store_stack(std::span<const uintptr_t> frames) {
  if (frames.empty()) return 0;
  frames = frames.first(smaller<size_t>(frames.size(), kMaxStackDepth));
  Store* store = the_store.load(std::memory_order_acquire);
  if (store == nullptr) store = make_store();
  if (store == nullptr) return 0;

  const uint64_t hash = hash_of_stack(frames);
  StackLink* link = reinterpret_cast<StackLink*>(store + 1) + (hash >> (64 - store->root_bits));
  StackId made = 0;
  for (uint64_t path = hash << store->root_bits;; path <<= 1) {
    StackId stack = link->load(std::memory_order_acquire);
    if (stack == 0) [[unlikely]] {
      if (made == 0) made = make_entry(*store, frames);
      if (made == 0 || link->compare_exchange_strong(stack, made, std::memory_order_acq_rel)) return made;
    }
    if (holds(*store, stack, frames)) return stack;
    link = &entry_of(*store, stack).children[path >> 63];
  }
}

StackId record_stack(size_t depth) {
  uintptr_t frames[kMaxStackDepth];
  return store_stack({frames, os::capture_stack(frames, smaller(depth, kMaxStackDepth))});
}

std::span<const uintptr_t> frames_of(StackId stack) {
  stack %= 1U << kMitigationShift;
  if (stack == 0) return {};
  return {frames_in(entry_of(*the_store.load(std::memory_order_acquire), stack)), count_of(stack)};
}

}  // namespace secheap
