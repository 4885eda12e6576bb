// The one table of heap misuses. It drives `secheap selftest`, the tests and the benchmark's chart. Each uses
// only the C heap, so it runs under any allocator.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "config/options.h"

namespace secheap::selftest {

// From a few bytes to several MiB: small slots, a large slot, a span and a huge block.
inline constexpr size_t kSizes[] = {6, 64, 1000, 16384, 262144, 4194304};

// The exit code of a misuse that nothing reported, but that found nothing to read.
inline constexpr int kExitFoundNothing = 3;

// A misuse's harmless twin makes the same calls, without the mistake.
enum class Twin : uint8_t { kHarmless, kFaulty };

struct Misuse {
  std::string_view name;
  std::string_view kind;  // The report that it must get.
  // Returns if nothing stopped it. It may end the process itself, so that no later check gets the credit.
  void (*perform)(size_t size, Twin twin);
  uint32_t profiles;             // Bit N: profile N always stops it.
  std::string_view defence_off;  // Options under which a small block's goes unreported. Empty if none do.
  size_t largest = SIZE_MAX;     // The largest block for which the promise holds.

  [[nodiscard]] bool is_promised(Profile profile, size_t size) const {
    return (profiles >> static_cast<uint32_t>(profile) & 1) != 0 && size <= largest;
  }
  // Whether a process that ended so was stopped by SecHeap, and for the right reason.
  [[nodiscard]] bool was_stopped(uint32_t exit_code, std::string_view errors) const;
};

std::span<const Misuse> all_misuses();
// Null for an unknown name.
const Misuse* find_misuse(std::string_view name);

}  // namespace secheap::selftest
