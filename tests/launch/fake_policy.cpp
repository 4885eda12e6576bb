// Wine enforces no mitigation policy and reports none. In the process that loads this DLL, every process
// seems to have the one that PROBE_POLICY names. Wine also ignores IFEO rules: PROBE_DEBUGGER stands for
// a Debugger value on every program.
#include <windows.h>

#include <cstdlib>
#include <string>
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
  } else if (asked == ProcessControlFlowGuardPolicy) {
    static_cast<PROCESS_MITIGATION_CONTROL_FLOW_GUARD_POLICY*>(buffer)->StrictMode = name == "strict-cfg";
  } else if (asked == ProcessUserShadowStackPolicy) {
    auto* policy = static_cast<PROCESS_MITIGATION_USER_SHADOW_STACK_POLICY*>(buffer);
    policy->BlockNonCetBinaries = name.starts_with("cet");
    policy->BlockNonCetBinariesNonEhcont = name == "cet-ehcont";
    policy->AuditBlockNonCetBinaries = name == "cet-audit";
    if (name == "older-windows") return FALSE;
  }
  return name != "unreadable";
}

auto* next_resume = &ResumeThread;

// Under the policy "fatal-cfg", the loader ends each child before any DLL has started.
DWORD WINAPI resume_or_end(HANDLE thread) {
  const char* chosen = std::getenv("PROBE_POLICY");
  if (chosen != nullptr && std::string_view(chosen) == "fatal-cfg") {
    constexpr UINT kStrictCfgViolation = 0xC0000606;
    const DWORD pid = GetProcessIdOfThread(thread);
    if (pid != GetCurrentProcessId())
      TerminateProcess(OpenProcess(PROCESS_TERMINATE, FALSE, pid), kStrictCfgViolation);
  }
  return next_resume(thread);
}

auto* next_create = &CreateProcessW;

BOOL WINAPI create_under_rule(const wchar_t* image, wchar_t* line, SECURITY_ATTRIBUTES* process,
                              SECURITY_ATTRIBUTES* thread, BOOL inherit, DWORD flags, void* environment,
                              const wchar_t* folder, STARTUPINFOW* startup, PROCESS_INFORMATION* child) {
  const wchar_t* debugger = _wgetenv(L"PROBE_DEBUGGER");
  std::wstring longer;
  if (debugger != nullptr && (flags & (DEBUG_PROCESS | DEBUG_ONLY_THIS_PROCESS)) == 0) {
    longer = std::wstring(debugger) + L' ' + line;
    image = nullptr;
    line = longer.data();
  }
  return next_create(image, line, process, thread, inherit, flags, environment, folder, startup, child);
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
  DetourAttach(reinterpret_cast<void**>(&next_create), reinterpret_cast<void*>(create_under_rule));
  DetourAttach(reinterpret_cast<void**>(&next_resume), reinterpret_cast<void*>(resume_or_end));
  return DetourTransactionCommit() == NO_ERROR;
}
