// HeapRevolver's quarantine over a heap that is not SecHeap's.
#pragma once

#include <cstddef>

#include "os/platform.h"
#include "quarantine/merging.h"

namespace secheap {

// Holds freed blocks of one native heap. It calls that heap only from hold() and drain(), and with no lock of
// its own held. So a heap is entered only where the program was about to enter it anyway.
class NativeQuarantine {
 public:
  using Release = void (*)(void* heap, void* block);
  // Whether a held block would merge with a free neighbour, or is of a kind that never merges.
  using CanGoAlone = bool (*)(const void* block);

  // With `shared`, several threads may call at once. The merge rule applies if `can_go_alone` is given.
  // Null when memory has run out.
  static NativeQuarantine* create(Release release, void* heap, bool shared,
                                  CanGoAlone can_go_alone = nullptr);
  // Forgets the held blocks without releasing them: for a heap that is being destroyed.
  static void destroy(NativeQuarantine* quarantine);

  // Whether any quarantine holds the block. Takes no lock.
  static bool holds(const void* block);

  // Frees a valid block of `size` bytes, later. Reports a double free, and writes to the blocks that leave.
  void hold(void* block, size_t size);
  // Releases everything, when the native heap has run out. False if there was nothing.
  bool drain();
  // Reports writes to held blocks, at exit.
  void check_all();

  // In the child of a fork.
  void rekey();

 private:
  class Exclusive;

  // Blocks that were picked to leave, oldest first.
  class Departures {
   public:
    [[nodiscard]] size_t size() const { return blocks_.size() - gone_; }
    HeldBlock* begin() { return blocks_.begin() + gone_; }
    HeldBlock* end() { return blocks_.end(); }
    void add(const HeldBlock& block);
    // There must be one. It fetches the memory of those that follow.
    HeldBlock take();
    void dispose();

   private:
    os::Array<HeldBlock> blocks_;
    size_t gone_ = 0;
  };

  bool hold_quickly(char* block, size_t size);
  void hold_slowly(char* block, size_t size);
  bool admit(const HeldBlock& block);
  bool let_go(Departures& departures, size_t most);
  void hand_back(const HeldBlock& block);
  void report_double_free(void* block, size_t size);

  template <class Visit>
  void for_each(Visit visit);

  // Blocks wait among others of their size, so that one large free does not flush the small ones.
  static constexpr size_t kLanes = 3;

  Release release_ = nullptr;
  CanGoAlone can_go_alone_ = nullptr;
  void* heap_ = nullptr;
  bool shared_ = false;
  bool usual_options_ = false;  // The quarantine, wiping and the check are on, and no stacks are recorded.
  os::Mutex mutex_;
  MergingQuarantine lanes_[kLanes];
  // Small blocks go one for each new free, which suits the native heap's caches. The others go at once.
  Departures gradual_;
  Departures prompt_;
  Random random_;
};

}  // namespace secheap
