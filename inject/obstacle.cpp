#include "inject/obstacle.h"

namespace secheap::inject {

Reason reason_of(Obstacle obstacle) {
  switch (obstacle) {
    case Obstacle::kNone:
      return Reason::kNone;
    case Obstacle::kAccessDenied:
    case Obstacle::kUnreadableDll:
      return Reason::kAccessDenied;
    case Obstacle::kSignaturePolicy:
      return Reason::kSignaturePolicy;
    case Obstacle::kDynamicCodePolicy:
      return Reason::kDynamicCodePolicy;
    default:
      return Reason::kBlocked;
  }
}

std::string_view describe(Obstacle obstacle) {
  using namespace std::string_view_literals;
  // clang-format off
  switch (obstacle) {
    case Obstacle::kNone:              break;
    case Obstacle::kAlreadyLoaded:     return "it already has SecHeap"sv;
    case Obstacle::kExited:            return "it exited"sv;
    case Obstacle::kNotStarted:        return "it has not started yet, or is not a Win32 program"sv;
    case Obstacle::kAccessDenied:      return "access denied"sv;
    case Obstacle::kUnreadableDll:     return "access denied: its account or sandbox may not read SecHeap's DLL"sv;
    case Obstacle::kSignaturePolicy:   return "its signature policy forbids DLLs that Microsoft has not signed"sv;
    case Obstacle::kDynamicCodePolicy: return "its dynamic code policy forbids hooks"sv;
    case Obstacle::kRemoteImagePolicy: return "its policy forbids DLLs from the network, where SecHeap lies"sv;
    case Obstacle::kControlFlowPolicy: return "its policy forbids DLLs without Control Flow Guard, such as this build of SecHeap's"sv;
    case Obstacle::kShadowStackPolicy: return "its shadow stack policy forbids this build of SecHeap's DLL"sv;
    case Obstacle::kOtherProcessor:    return "on an ARM machine, SecHeap serves only 32-bit x86 programs"sv;
    case Obstacle::kImportsRestored:   return "its parent restores its import table, which would take SecHeap's DLL out"sv;
    case Obstacle::kNotPatched:        return "the DLL could not be added to its imports"sv;
    case Obstacle::kNotLoaded:         return "it did not load SecHeap's DLL"sv;
    case Obstacle::kTimedOut:          return "it did not answer in time"sv;
    case Obstacle::kMissingDll:        return "SecHeap's DLL is missing"sv;
    case Obstacle::kDamagedDll:        return "SecHeap's DLL is damaged, or not allowed to load"sv;
    case Obstacle::kMissingHelper:     return "SecHeap's helper is missing"sv;
    case Obstacle::kHelperFailed:      return "SecHeap's helper failed"sv;
  }
  // clang-format on
  return {};
}

}  // namespace secheap::inject
