// Wine enforces no mitigation policy and reports none. In the process that loads this DLL, every process
// seems to have the one that PROBE_POLICY names.
#include <windows.h>

#include <cstdlib>
#include <string_view>

// It must follow windows.h.
#include <detours.h>

namespace {

BOOL WINAPI report_policy(HANDLE /*process*/, PROCESS_MITIGATION_POLICY asked, void* buffer, SIZE_T size) {
  const char* variable = std::getenv("PROBE_POLICY");
  const std::string_view name = variable == nullptr ? "" : variable;
  ZeroMemory(buffer, size);
  if (asked == ProcessSignaturePolicy) {
    auto* policy = static_cast<PROCESS_MITIGATION_BINARY_SIGNATURE_POLICY*>(buffer);
    policy->MicrosoftSignedOnly = name == "signature";
    policy->StoreSignedOnly = name == "store";
  } else if (asked == ProcessDynamicCodePolicy) {
    static_cast<PROCESS_MITIGATION_DYNAMIC_CODE_POLICY*>(buffer)->ProhibitDynamicCode =
        name == "dynamic-code";
  }
  return name != "unreadable";
}

}  // namespace

// Detours imports ordinal 1.
extern "C" __declspec(dllexport) void fake_policy() {}

extern "C" BOOL WINAPI DllMain(HINSTANCE /*module*/, DWORD reason, void* /*reserved*/) {
  if (reason != DLL_PROCESS_ATTACH) return TRUE;
  static auto* original = reinterpret_cast<void*>(
      GetProcAddress(GetModuleHandleW(L"kernel32.dll"), "GetProcessMitigationPolicy"));
  DetourRestoreAfterWith();
  DetourTransactionBegin();
  DetourAttach(&original, reinterpret_cast<void*>(report_policy));
  return DetourTransactionCommit() == NO_ERROR;
}
