#include "inject/error.h"

namespace secheap::inject {

Reason reason_of(Error error) {
  switch (error) {
    case Error::kNone:
      return Reason::kNone;
    case Error::kAccessDenied:
    case Error::kUnreadableDll:
      return Reason::kAccessDenied;
    case Error::kSignaturePolicy:
      return Reason::kSignaturePolicy;
    case Error::kDynamicCodePolicy:
      return Reason::kDynamicCodePolicy;
    default:
      return Reason::kBlocked;
  }
}

std::string_view describe(Error error) {
  using namespace std::string_view_literals;
  // clang-format off
  switch (error) {
    case Error::kNone:              break;
    case Error::kAlreadyLoaded:     return "it already has SecHeap"sv;
    case Error::kExited:            return "it exited"sv;
    case Error::kNotStarted:        return "it has not started yet, or is not a Win32 program"sv;
    case Error::kAccessDenied:      return "access denied"sv;
    case Error::kUnreadableDll:     return "access denied: its account or sandbox may not read SecHeap's DLL"sv;
    case Error::kSignaturePolicy:   return "its signature policy forbids DLLs that Microsoft has not signed"sv;
    case Error::kDynamicCodePolicy: return "its dynamic code policy forbids hooks"sv;
    case Error::kRemoteImagePolicy: return "its policy forbids DLLs from the network, where SecHeap lies"sv;
    case Error::kControlFlowPolicy: return "its policy forbids DLLs without Control Flow Guard, such as this build of SecHeap's"sv;
    case Error::kShadowStackPolicy: return "its shadow stack policy forbids this build of SecHeap's DLL"sv;
    case Error::kOtherProcessor:    return "on an ARM machine, SecHeap serves only 32-bit x86 programs"sv;
    case Error::kImportsRestored:   return "its parent restores its import table, which would take SecHeap's DLL out"sv;
    case Error::kNotLoaded:         return "it did not load SecHeap's DLL"sv;
    case Error::kTimedOut:          return "it did not answer in time"sv;
    case Error::kMissingDll:        return "SecHeap's DLL is missing"sv;
    case Error::kDamagedDll:        return "SecHeap's DLL is damaged, or not allowed to load"sv;
    case Error::kMissingHelper:     return "SecHeap's helper is missing"sv;
    case Error::kHelperFailed:      return "SecHeap's helper failed"sv;
  }
  // clang-format on
  return {};
}

}  // namespace secheap::inject
