#include "windows/inheritance.h"

#include <cstdint>
#include <cstring>
#include <map>
#include <vector>

#include "base/bits.h"
#include "os/windows/ntdll.h"

namespace secheap {
namespace {

constexpr DWORD kStreams[] = {STD_INPUT_HANDLE, STD_OUTPUT_HANDLE, STD_ERROR_HANDLE};

// Each handle of a process, and whether it is inheritable.
using Handles = std::map<HANDLE, bool>;

// Empty if the system has no such list. Trying each value in turn would be fatal under strict handle checks.
Handles list_handles() {
  struct Entry {
    HANDLE handle;
    ULONG_PTR counts[2];
    ULONG access;
    ULONG type;
    ULONG attributes;
    ULONG reserved;
  };
  constexpr auto kProcessHandles = static_cast<PROCESSINFOCLASS>(51);
  constexpr auto kTooShort = static_cast<NTSTATUS>(0xC0000004);
  constexpr ULONG kInheritable = 2;
  constexpr size_t kHeaderWords = 2;  // The first is the count.
  std::vector<ULONG_PTR> words(4096);
  NTSTATUS status = 0;
  while ((status = NtQueryInformationProcess(GetCurrentProcess(), kProcessHandles, words.data(),
                                             static_cast<ULONG>(words.size() * sizeof(ULONG_PTR)),
                                             nullptr)) == kTooShort)
    words.resize(4 * words.size());
  if (status < 0 || words[0] > (words.size() - kHeaderWords) * sizeof(ULONG_PTR) / sizeof(Entry)) return {};
  std::vector<Entry> entries(words[0]);
  std::memcpy(entries.data(), &words[kHeaderWords], entries.size() * sizeof(Entry));
  Handles handles;
  for (const Entry& entry : entries) handles[entry.handle] = (entry.attributes & kInheritable) != 0;
  return handles;
}

// Wine has no list of one process's handles, and asking for the system's list can crash its server. It gives
// out the lowest free value, so the search ends after a long gap.
Handles probe_handles() {
  constexpr uintptr_t kLongestGap = uintptr_t{4} * 512;
  constexpr uintptr_t kHighestValue = 0x40000;
  uintptr_t last = 0;
  for (const DWORD stream : kStreams) {
    if (const auto value = reinterpret_cast<intptr_t>(GetStdHandle(stream)); value > 0)
      last = larger(last, smaller(static_cast<uintptr_t>(value), kHighestValue));
  }
  Handles handles;
  for (uintptr_t value = 4; value <= last + kLongestGap; value += 4) {
    DWORD flags = 0;
    if (!GetHandleInformation(pointer_to(value), &flags)) continue;
    handles[pointer_to(value)] = (flags & HANDLE_FLAG_INHERIT) != 0;
    last = larger(last, value);
  }
  return handles;
}

struct Mitigation {
  PROCESS_MITIGATION_POLICY policy;
  DWORD set;    // It is in force if the policy's Flags have these bits,
  DWORD clear;  // and none of these, which turn it into an audit.
  int place;    // Of its two bits among the 128 of a creation policy.
  DWORD64 value;
};

// Left out are those that a launcher has by its own header, and that therefore say nothing of its parent:
// DEP, SEHOP, bottom-up and high-entropy ASLR, Control Flow Guard, and shadow stacks in compatibility mode.
constexpr Mitigation kMitigations[] = {
    {ProcessASLRPolicy, 0x2, 0, 8, 1},                     // EnableForceRelocateImages
    {ProcessASLRPolicy, 0xA, 0, 8, 3},                     // DisallowStrippedImages
    {ProcessStrictHandleCheckPolicy, 0x1, 0, 24, 1},       // RaiseExceptionOnInvalidHandleReference
    {ProcessSystemCallDisablePolicy, 0x1, 0, 28, 1},       // DisallowWin32kSystemCalls
    {ProcessExtensionPointDisablePolicy, 0x1, 0, 32, 1},   // DisableExtensionPoints
    {ProcessDynamicCodePolicy, 0x1, 0, 36, 1},             // ProhibitDynamicCode
    {ProcessDynamicCodePolicy, 0x3, 0, 36, 3},             // AllowThreadOptOut
    {ProcessControlFlowGuardPolicy, 0x2, 0, 40, 3},        // EnableExportSuppression
    {ProcessSignaturePolicy, 0x1, 0, 44, 1},               // MicrosoftSignedOnly
    {ProcessSignaturePolicy, 0x2, 0, 44, 3},               // StoreSignedOnly
    {ProcessFontDisablePolicy, 0x1, 0, 48, 1},             // DisableNonSystemFonts
    {ProcessImageLoadPolicy, 0x1, 0, 52, 1},               // NoRemoteImages
    {ProcessImageLoadPolicy, 0x2, 0, 56, 1},               // NoLowMandatoryLabelImages
    {ProcessImageLoadPolicy, 0x4, 0, 60, 1},               // PreferSystem32Images
    {ProcessControlFlowGuardPolicy, 0x4, 0, 72, 1},        // StrictMode
    {ProcessSideChannelIsolationPolicy, 0x1, 0, 80, 1},    // SmtBranchTargetIsolation
    {ProcessDynamicCodePolicy, 0x5, 0, 84, 1},             // AllowRemoteDowngrade
    {ProcessSideChannelIsolationPolicy, 0x8, 0, 88, 1},    // SpeculativeStoreBypassDisable
    {ProcessUserShadowStackPolicy, 0x10, 0x2, 92, 3},      // EnableUserShadowStackStrictMode
    {ProcessUserShadowStackPolicy, 0x4, 0x208, 96, 1},     // SetContextIpValidation, unless relaxed
    {ProcessUserShadowStackPolicy, 0x20, 0x80, 100, 1},    // BlockNonCetBinaries
    {ProcessUserShadowStackPolicy, 0x60, 0x80, 100, 3},    // BlockNonCetBinariesNonEhcont
    {ProcessSideChannelIsolationPolicy, 0x10, 0, 116, 1},  // RestrictCoreSharing
    {ProcessSystemCallDisablePolicy, 0x4, 0, 120, 1},      // DisallowFsctlSystemCalls
};

}  // namespace

void release_inheritance() {
  // Windows may have copied a standard handle that is not inheritable. A parent may also name one that it did
  // not pass on, whose value is then free for the launcher's own handles, of which none is a stream.
  Handles inherited = list_handles();
  const bool is_listed = !inherited.empty();
  if (!is_listed) inherited = probe_handles();
  for (const DWORD stream : kStreams) {
    const auto found = inherited.find(GetStdHandle(stream));
    if (found != inherited.end() && GetFileType(found->first) != FILE_TYPE_UNKNOWN) found->second = true;
    SetStdHandle(stream, nullptr);
  }
  // The handle of the working folder may be inheritable too, and is ntdll's to close. Neither the old nor the
  // new one is in both lists. Under Wine, closing the old one again just fails.
  wchar_t folder[MAX_PATH] = {};
  GetSystemDirectoryW(folder, MAX_PATH);
  SetCurrentDirectoryW(folder);
  for (const auto& [handle, is_inheritable] : is_listed ? list_handles() : inherited) {
    if (inherited[handle] && SetHandleInformation(handle, HANDLE_FLAG_PROTECT_FROM_CLOSE, 0))
      CloseHandle(handle);
  }
}

std::array<DWORD64, 2> given_mitigations() {
  std::array<DWORD64, 2> given{};
  for (const Mitigation& each : kMitigations) {
    DWORD flags = 0;
    if (GetProcessMitigationPolicy(GetCurrentProcess(), each.policy, &flags, sizeof flags) &&
        (flags & (each.set | each.clear)) == each.set) {
      given[each.place / 64] |= each.value << each.place % 64;
    }
  }
  // The program gets the machine's defaults anyway. Asking for them would override an exception that an
  // administrator has made for it.
  DWORD64 machine[8] = {};
  DWORD size = sizeof machine;
  RegGetValueW(HKEY_LOCAL_MACHINE, LR"(System\CurrentControlSet\Control\Session Manager\kernel)",
               L"MitigationOptions", RRF_RT_REG_BINARY | RRF_RT_REG_QWORD, nullptr, machine, &size);
  for (const Mitigation& each : kMitigations) {
    const DWORD64 bits = DWORD64{3} << each.place % 64;
    if (DWORD64& word = given[each.place / 64]; (word & bits) == (machine[each.place / 64] & bits))
      word &= ~bits;
  }
  return given;
}

void pass_on_access_list(HANDLE process) {
  std::vector<uint64_t> descriptor(0x2100);  // An access list holds at most 64 KiB.
  DWORD size = 0;
  if (GetKernelObjectSecurity(GetCurrentProcess(), DACL_SECURITY_INFORMATION, descriptor.data(),
                              static_cast<DWORD>(descriptor.size() * sizeof(uint64_t)), &size)) {
    SetKernelObjectSecurity(process, DACL_SECURITY_INFORMATION, descriptor.data());
  }
}

void pass_on_job_limits(HANDLE job) {
  JOBOBJECT_EXTENDED_LIMIT_INFORMATION limits{};
  JOBOBJECT_BASIC_UI_RESTRICTIONS restrictions{};
  DWORD& flags = limits.BasicLimitInformation.LimitFlags;
  if (!QueryInformationJobObject(nullptr, JobObjectExtendedLimitInformation, &limits, sizeof limits,
                                 nullptr) ||
      (flags & JOB_OBJECT_LIMIT_SILENT_BREAKAWAY_OK) == 0) {
    return;
  }
  flags |= JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | JOB_OBJECT_LIMIT_BREAKAWAY_OK;
  SetInformationJobObject(job, JobObjectExtendedLimitInformation, &limits, sizeof limits);
  if (QueryInformationJobObject(nullptr, JobObjectBasicUIRestrictions, &restrictions, sizeof restrictions,
                                nullptr))
    SetInformationJobObject(job, JobObjectBasicUIRestrictions, &restrictions, sizeof restrictions);
}

}  // namespace secheap
