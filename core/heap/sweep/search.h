// One search of the process for pointers to the blocks in the collection set.
//
// It may begin beside the running threads, a slice at a time, while the system watches the heap for writes.
// It always ends with the threads stopped. It then reads their registers, all memory that is not the heap's,
// and whatever of the heap it has not read since its last write.
#pragma once

#include "heap/region/regions.h"
#include "heap/sweep/marker.h"
#include "os/metadata.h"
#include "os/safepoint.h"

namespace secheap::heap {

class Search {
 public:
  struct Outcome {
    os::Obstacle obstacle;
    uint64_t pause = 0;  // In microseconds.
    // What it cost, as bytes to read.
    size_t heap_bytes = 0;
    size_t other_bytes = 0;
  };

  explicit Search(Regions* regions) : regions_(*regions) {}

  void begin(AddressRange suspects, bool beside_threads);
  // False once only finish() is left to do.
  bool read_slice();
  Outcome finish();
  void abandon();

 private:
  bool begin_round();
  void read_heap(const char* from, const char* to, bool is_still);
  void read_range(const char* from, const char* to, os::Safepoint& safepoint, Outcome& outcome);

  Regions& regions_;
  Marker marker_;
  AddressRange own_frames_;
  os::Array<AddressRange> unread_;  // Of this round.
  bool is_watching_ = false;
  size_t rounds_ = 0;
  size_t round_began_at_ = 0;
  size_t last_round_ = 0;  // The bytes that it read.
};

}  // namespace secheap::heap
