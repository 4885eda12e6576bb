// Everything that can keep the hook out of a process.
#pragma once

#include <cstdint>
#include <string_view>

#include "report/status.h"

namespace secheap::inject {

// After an upgrade the helper answers parents that are still running, so each error keeps its number.
enum class Error : uint32_t {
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
  kNotLoaded = 12,
  kTimedOut,
  // In these four, SecHeap's own files are at fault.
  kMissingDll,
  kDamagedDll,
  kMissingHelper,
  kHelperFailed,
  kControlFlowPolicy,
  kShadowStackPolicy,
};

constexpr bool is_own_fault(Error error) {
  return error >= Error::kMissingDll && error <= Error::kHelperFailed;
}

// What `status` shows.
Reason reason_of(Error error);
// A phrase in which "it" is the process.
std::string_view describe(Error error);

}  // namespace secheap::inject
