// A supervisor is a `secheap run` that waits for its program, as --error-exitcode and --debug make it do.
// Every process below it maps its inbox at start, so that telling it takes no system call, and works after a
// change of user or root and in any sandbox.
#pragma once

#include <atomic>
#include <cstdint>
#include <string_view>

#include "base/bits.h"

namespace secheap {

// The variable SECHEAP_SUPERVISORS lists the names of the inboxes, innermost first and parted by commas.
inline constexpr size_t kMostSupervisors = 8;
inline constexpr size_t kSupervisorsCapacity = 512;  // With the NUL.

inline constexpr uint32_t kInboxMagic = 0x786F626E;

// The same in 32 and 64 bits. Without --debug, the memory ends before the slots.
struct Inbox {
  struct Slot {
    static constexpr uint32_t kBusy = UINT32_MAX;
    std::atomic<uint32_t> size;  // Zero if the slot is free.
    char text[16 * kKiB];
  };

  uint32_t magic;
  std::atomic<uint32_t> had_violation;
  std::atomic<uint32_t> takes_reports;
  std::atomic<uint32_t> next_slot;
  Slot slots[512];
};

// At start, with that variable's value.
void join_supervisors(std::string_view names);
// The same value, for children.
std::string_view supervisor_names();

void tell_supervisors_of_violation();

// Gives a report to the innermost supervisor that prints reports, or else prints it. It never waits.
void write_report(std::string_view text);

}  // namespace secheap
