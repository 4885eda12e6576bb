// HeapRevolver's quarantine over a heap that is not SecHeap's.
#pragma once

#include <cstddef>

namespace secheap {

// Holds freed blocks of one native heap. It calls that heap only from hold() and drain(), and with no lock of
// its own held. So a heap is entered only where the program was about to enter it anyway.
class NativeQuarantine {
 public:
  using Release = void (*)(void* heap, void* block);

  // With `shared`, several threads may call at once. Null when memory has run out.
  static NativeQuarantine* create(Release release, void* heap, bool shared);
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
};

}  // namespace secheap
