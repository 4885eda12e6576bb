// The secret bytes on both sides of a block: one before it, and up to eight from its requested size on.
// The first of those is drawn for each allocation and kept in the block's record. The others are keyed by it
// and by the address. Each has its top bit set, so none is zero or ASCII.
#pragma once

#include "base/bits.h"
#include "heap/region/block.h"
#include "os/pages.h"

namespace secheap::heap {

struct CanaryKeys {
  uint64_t mask;
  uint64_t multiplier;
};

inline constinit os::Sealed<CanaryKeys> canary_keys{};

inline constexpr uint8_t kCanaryMark = 0x80;
// A free also checks the canaries of this many blocks on each side.
inline constexpr size_t kNeighbours = 2;

// For a look at a canary whose block may be changing hands.
SECHEAP_UNCHECKED_RACE inline uint8_t peek(const char* byte) {
  return *reinterpret_cast<const volatile uint8_t*>(byte);
}

SECHEAP_INLINE uint8_t first_canary_byte(uint32_t draw) {
  return static_cast<uint8_t>(draw >> 24 | kCanaryMark);
}

// The canary after the block is handled as one word that ends within the room. Where fewer than eight bytes
// are spare, that word begins inside the block.
class Canary {
 public:
  // `room` is at least 8, and more than `size`.
  SECHEAP_INLINE Canary(char* block, size_t size, size_t room, uint8_t first_byte)
      : block_(block), offset_(smaller(size, room - 8)), shift_(static_cast<unsigned>(size - offset_) * 8) {
    const CanaryKeys& keys = canary_keys.value;
    const uint64_t product = (uint64_t{address_of(block)} ^ keys.mask) * keys.multiplier;
    // The drawn byte enters each of the others whole, so they are as uniform as it is, whatever the keys.
    const uint64_t mixed =
        ((product ^ (product >> 32)) & 0x7F7F7F7F7F7F7F7F) ^ (first_byte * 0x0101010101010101U);
    front_ = static_cast<char>(mixed);
    bytes_ = (mixed & ~uint64_t{0xFF}) | first_byte;
  }

  // A block that fills its room has a guard page for a canary, and its word is the one that ends with the
  // front byte.
  explicit Canary(const Block& block)
      : Canary(block.start, smaller(block.size, block.room - 1), block.room, block.canary) {
    if (block.size != block.room) return;
    offset_ = kFrontWord;
    bytes_ = static_cast<uint8_t>(front_);
  }

  // For a new block: it may zero the block's last bytes.
  SECHEAP_INLINE void place() const {
    block_[-1] = front_;
    store_word(block_ + offset_, bytes_ << shift_);
  }

  // For a block that was resized.
  void place_keeping_contents() const {
    block_[-1] = front_;
    store_word(block_ + offset_, contents() | bytes_ << shift_);
  }

  void erase() const { store_word(block_ + offset_, contents()); }

  [[nodiscard]] SECHEAP_INLINE bool front_is_whole() const { return block_[-1] == front_; }
  [[nodiscard]] SECHEAP_INLINE bool is_whole() const { return front_is_whole() && damage() == 0; }

  // The first changed byte after the block, or null.
  [[nodiscard]] const char* first_damage_behind() const {
    return damage() == 0 || offset_ == kFrontWord ? nullptr
                                                  : block_ + offset_ + std::countr_zero(damage()) / 8;
  }

  // Whether the last byte after the block is as it was, so that an overflow seems to have ended before it.
  [[nodiscard]] bool end_is_whole() const { return damage() >> 56 == 0; }

 private:
  static constexpr size_t kFrontWord = SIZE_MAX - 7;

  [[nodiscard]] SECHEAP_INLINE uint64_t damage() const {
    return ((load_word(block_ + offset_) >> shift_) ^ bytes_) << shift_;
  }
  [[nodiscard]] uint64_t contents() const { return load_word(block_ + offset_) & ~(~uint64_t{0} << shift_); }

  char* block_;
  size_t offset_;
  unsigned shift_;
  uint64_t bytes_;
  char front_;
};

// Gives a live block the canary for its new size.
inline void move_canary(const Block& block, size_t size, size_t room) {
  Canary(block).erase();
  Canary(block.start, size, room, block.canary).place_keeping_contents();
}

}  // namespace secheap::heap
