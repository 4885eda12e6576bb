// Everything that can keep the hook out of a process.
#pragma once

#include <cstdint>
#include <string_view>

#include "report/status.h"

namespace secheap::inject {

enum class Obstacle : uint32_t {
  kNone,
  kAlreadyLoaded,
  kExited,
  kNotStarted,
  kAccessDenied,
  kUnreadableDll,
  kSignaturePolicy,
  kDynamicCodePolicy,
  kRemoteImagePolicy,
  kOtherProcessor,
  kImportsRestored,
  kNotPatched,  // Only from an older version's helper.
  kNotLoaded,
  kTimedOut,
  // In these four, SecHeap's own files are at fault.
  kMissingDll,
  kDamagedDll,
  kMissingHelper,
  kHelperFailed,
  // After an upgrade the helper answers older parents, so new ones go at the end.
  kControlFlowPolicy,
  kShadowStackPolicy,
};

constexpr bool is_own_fault(Obstacle obstacle) {
  return obstacle >= Obstacle::kMissingDll && obstacle <= Obstacle::kHelperFailed;
}

// What `status` shows.
Reason reason_of(Obstacle obstacle);
// A phrase in which "it" is the process.
std::string_view describe(Obstacle obstacle);

}  // namespace secheap::inject
