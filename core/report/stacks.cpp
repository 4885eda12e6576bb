#include "report/stacks.h"

#include <atomic>

#include "base/bits.h"
#include "config/active.h"
#include "os/pages.h"
#include "os/system.h"

namespace secheap {
namespace {

constexpr size_t kBuckets = 16384;

// Entries never change once a bucket leads to them. The frames follow the entry.
struct alignas(uintptr_t) Entry {
  StackId next;
  uint32_t count;
};

// The entries follow the store. A stack's id is its entry's offset from the store's start.
struct alignas(Entry) Store {
  uint32_t size;
  std::atomic<uint32_t> used;
  std::atomic<StackId> buckets[kBuckets];
};

constinit std::atomic<Store*> the_store{nullptr};

Store* open_store() {
  Store* store = the_store.load(std::memory_order_acquire);
  if (store != nullptr) return store;

  // Sampled blocks alone need little, and Windows charges for all of it.
  const size_t size = active_options().stack_depth == 0 ? 512 * kKiB : 2 * sizeof(void*) * kMiB;
  const size_t with_guards = size + 2 * os::kGranule;
  char* start = os::reserve(with_guards);
  if (start == nullptr) return nullptr;
  if (os::commit(start + os::kGranule, size)) {
    auto* made = reinterpret_cast<Store*>(start + os::kGranule);
    made->size = static_cast<uint32_t>(size);
    made->used.store(sizeof(Store), std::memory_order_relaxed);
    if (the_store.compare_exchange_strong(store, made, std::memory_order_acq_rel)) return made;
  }
  os::release(start, with_guards);
  return store;
}

Entry& entry_of(Store& store, StackId stack) { return *pointer_to<Entry>(address_of(&store) + stack); }
std::span<uintptr_t> frames_in(Entry& entry) {
  return {reinterpret_cast<uintptr_t*>(&entry + 1), entry.count};
}

StackId find(Store& store, StackId first, std::span<const uintptr_t> frames) {
  for (StackId stack = first; stack != 0; stack = entry_of(store, stack).next) {
    const std::span<const uintptr_t> stored = frames_in(entry_of(store, stack));
    bool same = stored.size() == frames.size();
    for (size_t i = 0; same && i < frames.size(); ++i) same = stored[i] == frames[i];
    if (same) return stack;
  }
  return 0;
}

StackId make_entry(Store& store, std::span<const uintptr_t> frames) {
  const auto size = static_cast<uint32_t>(sizeof(Entry) + frames.size_bytes());
  StackId stack = store.used.load(std::memory_order_relaxed);
  do {
    if (size > store.size - stack) return 0;
  } while (!store.used.compare_exchange_weak(stack, stack + size, std::memory_order_relaxed));
  Entry& entry = entry_of(store, stack);
  entry.count = static_cast<uint32_t>(frames.size());
  for (size_t i = 0; i < frames.size(); ++i) frames_in(entry)[i] = frames[i];
  return stack;
}

}  // namespace

StackId store_stack(std::span<const uintptr_t> frames) {
  Store* store = frames.empty() ? nullptr : open_store();
  if (store == nullptr) return 0;

  uint64_t hash = 0;
  for (const uintptr_t frame : frames) hash = (std::rotl(hash, 23) ^ frame) * 0x9e3779b97f4a7c15;
  std::atomic<StackId>& bucket = store->buckets[(hash >> 40) % kBuckets];

  StackId made = 0;
  StackId first = bucket.load(std::memory_order_acquire);
  do {
    if (const StackId known = find(*store, first, frames); known != 0) return known;
    if (made == 0) made = make_entry(*store, frames);
    if (made == 0) return 0;
    entry_of(*store, made).next = first;
  } while (!bucket.compare_exchange_weak(first, made, std::memory_order_acq_rel));
  return made;
}

StackId record_stack(size_t depth) {
  uintptr_t frames[kMaxStackDepth];
  return store_stack({frames, os::capture_stack(frames, smaller(depth, kMaxStackDepth))});
}

std::span<const uintptr_t> frames_of(StackId stack) {
  if (stack == 0) return {};
  return frames_in(entry_of(*the_store.load(std::memory_order_acquire), stack));
}

}  // namespace secheap
