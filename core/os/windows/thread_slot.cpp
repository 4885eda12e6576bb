#include "os/windows/thread_slot.h"

#include <atomic>

#include "base/bits.h"
#include "os/pages.h"
#include "os/windows/ntdll.h"

namespace secheap::os {
namespace {

constexpr unsigned kTableBits = 13;
constexpr size_t kTableSize = size_t{1} << kTableBits;
constexpr size_t kMaxProbes = 64;

uintptr_t own_teb() { return read_teb(offsetof(NT_TIB, Self)); }

}  // namespace

// Entries are keyed by TEB and never removed. Windows reuses those addresses, so the table does not fill up
// with ended threads.
struct ThreadSlot::Entry {
  std::atomic<uintptr_t> teb;
  std::atomic<uintptr_t> word;
  DWORD thread;
  bool retired;
};

void ThreadSlot::start() {
  const KeepLastError keep;
  const DWORD index = TlsAlloc();
  if (index < TLS_MINIMUM_AVAILABLE) {
    offset_ = offsetof(TEB, TlsSlots) + index * sizeof(void*);
    return;
  }
  if (index != TLS_OUT_OF_INDEXES) TlsFree(index);
  table_ = reinterpret_cast<Entry*>(map(align_up(kTableSize * sizeof(Entry), kGranule)));
}

ThreadSlot::Entry* ThreadSlot::find(uintptr_t teb, bool claim) const {
  if (table_ == nullptr) return nullptr;
  const size_t first = static_cast<uint32_t>(teb / kPageSize) * 0x9E3779B1U >> (32 - kTableBits);
  for (size_t probe = 0; probe < kMaxProbes; ++probe) {
    Entry& entry = table_[(first + probe) % kTableSize];
    uintptr_t key = entry.teb.load(std::memory_order_acquire);
    if (key == teb) return &entry;
    if (key != 0) continue;
    if (!claim) return nullptr;
    if (entry.teb.compare_exchange_strong(key, teb)) return &entry;
  }
  return nullptr;
}

ThreadSlot::Entry* ThreadSlot::own_entry() const {
  Entry* entry = find(own_teb(), true);
  const DWORD thread = GetCurrentThreadId();
  if (entry != nullptr && entry->thread != thread) {
    entry->thread = thread;
    entry->retired = false;
    entry->word.store(0, std::memory_order_relaxed);
  }
  return entry;
}

uintptr_t ThreadSlot::get_from_table() const {
  const Entry* entry = own_entry();
  return entry != nullptr ? entry->word.load(std::memory_order_relaxed) : 0;
}

bool ThreadSlot::set_in_table(uintptr_t word) {
  Entry* entry = own_entry();
  if (entry != nullptr) entry->word.store(word, std::memory_order_relaxed);
  return entry != nullptr;
}

uintptr_t ThreadSlot::peek(const void* teb) const {
  if (offset_ == 0) {
    const Entry* entry = find(address_of(teb), false);
    return entry != nullptr ? entry->word.load(std::memory_order_relaxed) : 0;
  }
  uintptr_t word = 0;
  return read_safely(static_cast<const char*>(teb) + offset_, word) ? word : 0;
}

void ThreadSlot::retire() {
  if (Entry* entry = own_entry()) entry->retired = true;
}

void ThreadSlot::renew() {
  Entry* entry = own_entry();
  if (entry == nullptr || !entry->retired) return;
  entry->retired = false;
  entry->word.store(0, std::memory_order_relaxed);
}

}  // namespace secheap::os
