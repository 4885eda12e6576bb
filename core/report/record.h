// The status record, as a process writes it and `secheap status` reads it. It is the same in 32 and 64 bits,
// and holds no address and no key.
#pragma once

#include <atomic>
#include <cstdint>
#include <string_view>

#include "os/placement.h"
#include "report/status.h"

namespace secheap {

inline constexpr uint32_t kRecordMagic = 0x70616548;
inline constexpr uint32_t kRecordFormat = 2;

// In the order of Reason.
inline constexpr std::string_view kReasonNames[] = {"",         "private-allocator", "late-attach",
                                                    "fallback", "signature-policy",  "dynamic-code-policy",
                                                    "blocked",  "access-denied"};

constexpr std::string_view name_of(Reason reason) { return kReasonNames[static_cast<size_t>(reason)]; }
constexpr bool is_refusal(Reason reason) { return reason >= Reason::kSignaturePolicy; }

// The state follows from the reason: protected without one, refused if is_refusal(), else partial.
struct alignas(kCacheLine) RecordHeader {
  std::atomic<uint32_t> magic{0};  // Set last, and cleared to withdraw the record.
  uint32_t format = 0;
  uint64_t start = 0;
  uint32_t pid = 0;
  std::atomic<Reason> reason{Reason::kNone};
  std::atomic<Profile> profile{Profile::kCompat};
  Profile requested_profile = Profile::kCompat;
  OnViolation on_violation = OnViolation::kAbort;
  Engine engine = Engine::kDetours;
  char version[16] = {};
  Counter violations;
};

// A refused child's record is the header alone.
struct Record {
  RecordHeader header;
  Counters lanes[kCounterLanes];

  // A record of format 1 ends here.
  Counter sweeps;
  Counter longest_pause;  // In microseconds.
  Counter pinned_bytes;
  char hint[104] = {};
  char note[200] = {};
  char overrides[3672] = {};  // In the syntax of SECHEAP_OPTIONS.
  os::OwnMemory own_memory;   // All zero in the record of a version that does not count it.
  Counter served_families;    // A bit for each private allocator that was replaced, by its FamilyIndex.
};

inline constexpr size_t kFirstRecordSize = 64 + 64 * kCounterLanes;
// Both formats take three pages, and a reader on Windows maps whole ones.
static_assert(sizeof(RecordHeader) == 64 && offsetof(Record, sweeps) == kFirstRecordSize &&
              sizeof(Record) == 12 * kKiB);

}  // namespace secheap
