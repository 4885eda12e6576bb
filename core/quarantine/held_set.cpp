#include "quarantine/held_set.h"

#include "os/address_map.h"

namespace secheap::held_set {
namespace {

// No native heap starts two blocks within 16 bytes.
constexpr size_t kGrain = 16;

struct Bits {
  std::atomic<uint32_t> words[os::kGranule / kGrain / 32];

  std::atomic<uint32_t>& word(const void* block) {
    return words[address_of(block) % os::kGranule / kGrain / 32];
  }
};

uint32_t bit_of(const void* block) { return uint32_t{1} << (address_of(block) / kGrain % 32); }

constinit os::AddressMap<Bits> bitmaps;

SECHEAP_COLD Bits* create_bits(const void* block) {
  std::atomic<Bits*>* entry = bitmaps.entry(block);
  Bits* fresh = entry == nullptr ? nullptr : os::create<Bits>();
  Bits* present = nullptr;
  if (fresh == nullptr || entry->compare_exchange_strong(present, fresh)) return fresh;
  os::destroy(fresh);
  return present;
}

}  // namespace

void start() { bitmaps.fence(); }

Insertion insert(const void* block) {
  Bits* bits = bitmaps.find(block);
  if (bits == nullptr) bits = create_bits(block);
  if (bits == nullptr) return Insertion::kNoMemory;
  const uint32_t bit = bit_of(block);
  return (bits->word(block).fetch_or(bit, std::memory_order_relaxed) & bit) != 0 ? Insertion::kAlreadyThere
                                                                                 : Insertion::kAdded;
}

void erase(const void* block) {
  bitmaps.find(block)->word(block).fetch_and(~bit_of(block), std::memory_order_relaxed);
}

bool contains(const void* block) {
  Bits* bits = bitmaps.find(block);
  return bits != nullptr && (bits->word(block).load(std::memory_order_relaxed) & bit_of(block)) != 0;
}

}  // namespace secheap::held_set
