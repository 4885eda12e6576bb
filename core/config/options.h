// Every setting, as plain data. config/table.cpp gives each its name, meaning and value in each profile.
#pragma once

#include <cstddef>
#include <cstdint>

namespace secheap {

// The first three rise in strength, and the last two are each stronger than those. Status records hold the
// numbers.
enum class Profile : uint32_t { kCompat, kFast, kBalanced, kStrict, kSweep };
enum class OnViolation : uint32_t { kAbort, kLog, kRehearse };
enum class Children : uint32_t { kAll, kSameImage, kNone };
enum class Engine : uint32_t { kDetours, kIat };
enum class HeapChoice : uint32_t { kSystem, kSecure };
enum class PrivateAllocators : uint32_t { kKeep, kReplace };
enum class GuardMethod : uint32_t { kAuto, kMprotect, kLight };

inline constexpr size_t kProfileCount = 5;
inline constexpr size_t kMaxStackDepth = 32;
inline constexpr size_t kTextOptionCapacity = 1024;  // UTF-8, with the NUL.
inline constexpr size_t kOptionErrorCapacity = 256;

// Every field but the texts is 32 bits wide, so that one table can describe them all. Switches are 0 or 1.
struct Options {
  Profile profile;
  OnViolation on_violation;
  Children children;
  Engine engine;
  HeapChoice heap;
  PrivateAllocators private_allocators;
  uint32_t canaries;
  uint32_t neighbour_checks;
  uint32_t guard_pages;
  uint32_t guard_percent;
  GuardMethod guard_method;
  uint32_t entropy_bits;
  uint32_t entropy_all_sizes;
  uint32_t over_provision;
  uint32_t reuse_delay;
  uint32_t quarantine;
  uint32_t quarantine_min;
  uint32_t quarantine_max;
  uint32_t merge_rule;
  uint32_t wipe_on_free;
  uint32_t check_on_reuse;
  uint32_t bound_reads;
  uint32_t bound_writes;
  uint32_t aliases;
  uint32_t pointer_sweep;
  uint32_t sweep_percent;
  uint32_t sample_rate;
  uint32_t stack_depth;
  uint32_t check_sized_delete;
  uint32_t check_family;
  uint32_t system_log;
  uint32_t publish_status;
  uint32_t trust_sandbox;
  char exclude[kTextOptionCapacity];
  char log_path[kTextOptionCapacity];
  char tolerate[kTextOptionCapacity];

  // These are no settings.
  uint32_t implied_stack_depth;            // From add_implied(), if stack_depth is zero.
  char first_error[kOptionErrorCapacity];  // Of the settings that the parser ignored. Empty if it read all.
};

Options options_for(Profile profile);

// Lowers `options` to a weaker profile: it turns off what that profile's heap cannot do, and keeps the rest.
void fall_back(Options& options, Profile weaker);

// Adds what on_violation and tolerate need of the other options. It is for the process that runs under them,
// and not for options that are stored.
void add_implied(Options& options);

}  // namespace secheap
