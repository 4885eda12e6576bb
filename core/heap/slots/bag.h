// A bag holds the slots of one size class. This header and the records after it lie in metadata memory.
// A slot's bytes run from one before its address, which is its front canary, to one before the next slot.
#pragma once

#include "base/random.h"
#include "heap/slots/class_map.h"
#include "heap/slots/record.h"
#include "heap/region/region.h"
#include "heap/slots/size_classes.h"

namespace secheap::heap {

class Bag;
class BagChunk;

inline constexpr size_t kNeighbours = 2;  // On each side.
// A bag is guarded and purged in 64 units: pages for small classes, four pages for the others.
inline constexpr size_t kBagUnits = 64;

constexpr size_t bag_size_for(size_t size_class) { return size_class < kSmallClassCount ? 256 * kKiB : kMiB; }

// The memory of one bag.
struct BagPlace {
  BagChunk* chunk;
  char* base;
  uint64_t guarded;  // The units that hold a guard page.
};

// Names a slot in one word: its index and its bag.
class SlotRef {
 public:
  SlotRef() = default;
  SECHEAP_INLINE SlotRef(const Bag* bag, size_t index) : bits_(uint64_t{address_of(bag)} << 16 | index) {}

  [[nodiscard]] SECHEAP_INLINE Bag& bag() const {
    return *pointer_to<Bag>(static_cast<uintptr_t>(bits_ >> 16));
  }
  [[nodiscard]] SECHEAP_INLINE size_t index() const { return static_cast<uint16_t>(bits_); }
  [[nodiscard]] size_t charge() const;

 private:
  uint64_t bits_;
};

class alignas(kCacheLine) Bag final : public Region {
 public:
  // Null when memory has run out.
  static Bag* create(const BagPlace& place, size_t size_class, Random& random);
  void destroy(bool give_back);

  // Fixed for the bag's life, and read without a lock.
  uint8_t size_class = 0;
  uint8_t arena = 0;  // Changes only while the bag is idle.
  uint16_t slot_count = 0;
  uint32_t stride = 0;
  uint32_t origin = 0;  // The low half of the address at which the first absent slot would lie.
  char* first = nullptr;
  uint64_t reciprocal = 0;
  std::atomic<uint64_t> owners{0};  // Bit (owner % 64) of each owner that has had a block here.

  // Exact for every offset within a bag.
  [[nodiscard]] SECHEAP_INLINE size_t index_at(size_t offset) const {
    return static_cast<size_t>((offset * reciprocal) >> 40);
  }
  // For any address in the bag's memory. Outside the slots, the index is that of an absent record.
  struct Position {
    size_t index;
    size_t offset;  // From the slot's address.
  };
  [[nodiscard]] SECHEAP_INLINE Position position_of(const void* address) const {
    const size_t offset = static_cast<uint32_t>(address_of(address)) - origin;
    const size_t index = index_at(offset);
    return {index - kNeighbours, offset - index * stride};
  }
  [[nodiscard]] SECHEAP_INLINE char* slot(size_t index) const { return first + index * stride; }
  // There are kNeighbours absent records before the first and after the last.
  [[nodiscard]] SECHEAP_INLINE Record& record(size_t index) const {
    return *pointer_to<Record>(address_of(this) + sizeof(Bag) + (kNeighbours + index) * sizeof(Record));
  }
  [[nodiscard]] SlotNotes* notes(size_t index) const { return notes_ == nullptr ? nullptr : notes_ + index; }
  [[nodiscard]] SECHEAP_INLINE SlotRef ref(size_t index) const { return {this, index}; }
  [[nodiscard]] size_t size() const { return bag_size_for(size_class); }
  // Whether a block that is resized had best stay in its slot.
  [[nodiscard]] SECHEAP_INLINE bool suits(size_t size, size_t old_size) const {
    return size <= stride - kSlotOverhead && (size >= smaller<size_t>(old_size, stride / 2) || stride <= 64 ||
                                              serving_class(size) == size_class);
  }
  [[nodiscard]] Block block_at(size_t index) const;

  SECHEAP_INLINE void note_owner(Owner owner) {
    if (!may_hold(owner)) owners.fetch_or(uint64_t{1} << (owner % 64));
  }
  [[nodiscard]] SECHEAP_INLINE bool may_hold(Owner owner) const {
    return !os::kIsWindows || (owners.load(std::memory_order_relaxed) >> (owner % 64) & 1) != 0;
  }

  // Reports a write to a slot that is not in use.
  void check_free_slot(size_t index, Noticed noticed);

  [[nodiscard]] Block find(const void* address) const override;
  [[nodiscard]] Block next_block(Owner owner, const void* after) const override;
  void retire(ThreadCache& cache, const Block& block, Retirement retirement) override;
  bool resize(const Block& block, size_t size, bool insist) override;
  void mark_reported(const Block& block) override;

  // The rest is under the lock of the bag's arena, or of the bag store while the bag is idle.

  // Takes up to `most` slots that were used before, in the order of their addresses.
  size_t take_used(SlotRef* out, size_t most);
  // Takes up to `most` slots that were never used, and skips some for good.
  size_t take_fresh(SlotRef* out, size_t most, Random& random);
  // False if the slot is here already, which only a double free in two threads at once can cause.
  SECHEAP_INLINE bool put_back(size_t index) {
    uint64_t& word = bitmaps_[index / 64].free;
    const uint64_t bit = uint64_t{1} << (index % 64);
    if ((word & bit) != 0) return false;
    word |= bit;
    ++free_count;
    --in_use;
    return true;
  }
  // Checks every slot that is in the bag.
  void check_free_slots(Noticed noticed);
  // Gives back each unit that has no slot in use, and returns those. They are still checked for writes.
  uint64_t discard_idle_units();
  // The same, and they count as clean until a slot in them is taken.
  void purge();
  // Between these two, a free slot that a thread holds counts as out of use.
  void lend(size_t index);
  void end_loan(size_t index);
  // The bytes of free slots that purge() has not given back.
  [[nodiscard]] size_t idle_bytes() const { return size_t{free_count} * stride - purged_bytes_; }
  [[nodiscard]] size_t touched_bytes() const {
    return size_t{carved_.load(std::memory_order_relaxed)} * stride;
  }

  alignas(kCacheLine) uint32_t free_count = 0;
  uint32_t in_use = 0;    // Slots that are live, quarantined or in a thread's pool.
  uint32_t purge_at = 0;  // The value of in_use at which a purge is next worth a try.
  bool listed = false;
  bool aging = false;
  bool has_loans = false;
  Link<Bag> link;  // In its arena's list, or in the store's list for its class.

 private:
  struct Bitmaps {
    uint64_t free;
    uint64_t out_of_use;  // Absent, over-provisioned, not carved yet, or lent.
  };

  Bag() : Region(true) {}
  ~Bag() = default;

  [[nodiscard]] size_t unit_size() const { return size() / kBagUnits; }
  // The slots that have a byte in the unit.
  void slots_in_unit(size_t unit, size_t& from, size_t& to) const;
  [[nodiscard]] bool is_free(size_t index) const {
    return (bitmaps_[index / 64].free >> (index % 64) & 1) != 0;
  }
  SECHEAP_INLINE void set_out_of_use(size_t index, bool out) {
    uint64_t& word = bitmaps_[index / 64].out_of_use;
    const uint64_t bit = uint64_t{1} << (index % 64);
    word = out ? word | bit : word & ~bit;
  }
  [[nodiscard]] bool any_in_use(size_t from, size_t to) const;
  void count_purged_bytes();
  void check_unit(size_t unit, Noticed noticed);

  Bitmaps* bitmaps_ = nullptr;
  uint64_t purged_ = 0;
  uint32_t purged_bytes_ = 0;
  std::atomic<uint32_t> carved_{0};
  uint32_t cursor_ = 0;
  uint32_t metadata_size_ = 0;
  SlotNotes* notes_ = nullptr;

 public:
  Link<Bag> age_link;  // In the store's list of all idle bags, or its arena's list of those not yet purged.
  uint32_t aging_since = 0;  // While it is in that list, its arena's growth at the last take.
  BagPlace place{};
};

SECHEAP_INLINE size_t SlotRef::charge() const { return bag().stride + sizeof bits_; }

// For a live block whose canaries have been checked.
void resize_slot(Record& record, char* slot, size_t stride, size_t size, Owner owner);

// For a slot that the caller holds.
inline Bag& bag_of(const void* slot) { return *static_cast<Bag*>(page_map.find(slot)); }

// The bytes of a slot, from the one before it, that a block of this size and its canaries may have changed.
// The rest of the slot is as clean as the block found it, so only these are wiped and checked.
SECHEAP_INLINE size_t footprint(size_t size, size_t stride) {
  return stride <= kShortRun ? stride : smaller(size + 9, stride);
}

}  // namespace secheap::heap
