#include "inject/inspect.h"

#include "os/windows/handle.h"
#include "os/windows/ntdll.h"

// advapi32 has documented forms of these, but it would bring a C runtime into every protected process.
extern "C" {
NTSYSAPI LONG NTAPI NtDuplicateToken(HANDLE token, ACCESS_MASK access, void* attributes,
                                     BOOLEAN effective_only, TOKEN_TYPE type, HANDLE* copy);
NTSYSAPI LONG NTAPI NtAccessCheck(void* descriptor, HANDLE token, ACCESS_MASK access,
                                  GENERIC_MAPPING* mapping, PRIVILEGE_SET* privileges, ULONG* privileges_size,
                                  ACCESS_MASK* granted, LONG* verdict);
}

namespace secheap::inject {
namespace {

struct AccessQuery {
  alignas(8) char descriptor[0x11000];  // An ACL holds at most 64 KiB.
  PRIVILEGE_SET privileges[16];
};

bool is_arm_machine() {
  // Windows 10 has this from version 1709, the first to run on ARM64.
  using Query = BOOL(WINAPI*)(HANDLE, USHORT*, USHORT*);
  const auto query = reinterpret_cast<Query>(
      reinterpret_cast<void*>(GetProcAddress(GetModuleHandleW(L"kernel32.dll"), "IsWow64Process2")));
  USHORT emulated = 0;
  USHORT native = 0;
  return query != nullptr && query(GetCurrentProcess(), &emulated, &native) &&
         native == IMAGE_FILE_MACHINE_ARM64;
}

bool is_on_network(const Path& path) {
  const wchar_t* text = path.c_str();
  const wchar_t root[] = {text[0], L':', L'\\', L'\0'};
  return text[0] == L'\\' || GetDriveTypeW(root) == DRIVE_REMOTE;
}

// Windows knows this policy from version 2004. No build of the DLL lists its exception handlers'
// continuations.
bool meets_shadow_stack_policy(HANDLE process, DllFeatures features) {
  PROCESS_MITIGATION_USER_SHADOW_STACK_POLICY policy{};
  if (!GetProcessMitigationPolicy(process, ProcessUserShadowStackPolicy, &policy, sizeof policy)) return true;
  if (!policy.BlockNonCetBinaries || policy.AuditBlockNonCetBinaries) return true;
  return features.shadow_stack && !policy.BlockNonCetBinariesNonEhcont;
}

Handle identity_of(HANDLE process) {
  Handle token;
  Handle identity;
  SECURITY_QUALITY_OF_SERVICE quality{sizeof quality, SecurityIdentification, SECURITY_STATIC_TRACKING,
                                      FALSE};
  OBJECT_ATTRIBUTES attributes{.Length = sizeof attributes, .SecurityQualityOfService = &quality};
  if (NtOpenProcessToken(process, TOKEN_DUPLICATE, token.put()) >= 0) {
    NtDuplicateToken(token.get(), TOKEN_QUERY, &attributes, FALSE, TokenImpersonation, identity.put());
  }
  return identity;
}

}  // namespace

Error find_bitness(HANDLE process, Bitness& bitness) {
  BOOL emulated = FALSE;
  BOOL self_emulated = FALSE;
  if (!IsWow64Process(process, &emulated) || !IsWow64Process(GetCurrentProcess(), &self_emulated)) {
    return Error::kAccessDenied;
  }
  const bool system_is_64 = kOwnBitness == Bitness::k64 || self_emulated;
  bitness = system_is_64 && !emulated ? Bitness::k64 : Bitness::k32;
  return bitness == Bitness::k64 && is_arm_machine() ? Error::kOtherProcessor : Error::kNone;
}

std::wstring_view file_at_fault(Error error, HANDLE process) {
  Bitness bitness{};
  if (!is_own_fault(error) || find_bitness(process, bitness) != Error::kNone) return {};
  return error >= Error::kMissingHelper ? helper_name(bitness) : dll_name(bitness);
}

Error check_policies(HANDLE process, const Path& dll, DllFeatures features) {
  PROCESS_MITIGATION_BINARY_SIGNATURE_POLICY signature{};
  PROCESS_MITIGATION_DYNAMIC_CODE_POLICY code{};
  PROCESS_MITIGATION_IMAGE_LOAD_POLICY images{};
  PROCESS_MITIGATION_CONTROL_FLOW_GUARD_POLICY flow{};
  if (!GetProcessMitigationPolicy(process, ProcessSignaturePolicy, &signature, sizeof signature) ||
      !GetProcessMitigationPolicy(process, ProcessDynamicCodePolicy, &code, sizeof code) ||
      !GetProcessMitigationPolicy(process, ProcessImageLoadPolicy, &images, sizeof images) ||
      !GetProcessMitigationPolicy(process, ProcessControlFlowGuardPolicy, &flow, sizeof flow)) {
    return Error::kAccessDenied;
  }
  if (signature.MicrosoftSignedOnly || signature.StoreSignedOnly || signature.MitigationOptIn) {
    return Error::kSignaturePolicy;
  }
  // Some processes let a thread opt out of this policy. That is the program's choice to make, not SecHeap's.
  if (code.ProhibitDynamicCode) return Error::kDynamicCodePolicy;
  if (flow.StrictMode && !features.control_flow_guard) return Error::kControlFlowPolicy;
  if (!meets_shadow_stack_policy(process, features)) return Error::kShadowStackPolicy;
  return images.NoRemoteImages && is_on_network(dll) ? Error::kRemoteImagePolicy : Error::kNone;
}

Access access_to(HANDLE process, const Path& dll) {
  const Handle identity = identity_of(process);
  const Handle file(CreateFileW(dll.c_str(), READ_CONTROL,
                                FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE, nullptr,
                                OPEN_EXISTING, 0, nullptr));
  const auto query = make_pages<AccessQuery>();
  if (!identity || !file || !query) return Access::kUnknown;

  constexpr SECURITY_INFORMATION kParts =
      OWNER_SECURITY_INFORMATION | GROUP_SECURITY_INFORMATION | DACL_SECURITY_INFORMATION;
  ULONG size = 0;
  if (NtQuerySecurityObject(file.get(), kParts, query->descriptor, sizeof query->descriptor, &size) < 0) {
    return Access::kGranted;  // The file system has no access control.
  }
  GENERIC_MAPPING mapping{FILE_GENERIC_READ, FILE_GENERIC_WRITE, FILE_GENERIC_EXECUTE, FILE_ALL_ACCESS};
  ACCESS_MASK granted = 0;
  LONG verdict = 0;
  size = sizeof query->privileges;
  if (NtAccessCheck(query->descriptor, identity.get(), FILE_READ_DATA | FILE_EXECUTE, &mapping,
                    query->privileges, &size, &granted, &verdict) < 0) {
    return Access::kUnknown;
  }
  return verdict >= 0 ? Access::kGranted : Access::kDenied;
}

}  // namespace secheap::inject
