#include <string>

#include "inject/files.h"
#include "os/windows/handle.h"
#include "probe.h"

// It must follow windows.h.
#include <detours.h>
#include <sddl.h>

namespace probe {
namespace {

using secheap::Handle;
using secheap::inject::Path;

std::string to_ansi(const wchar_t* text) {
  char ansi[4096];
  WideCharToMultiByte(CP_ACP, 0, text, -1, ansi, sizeof ansi, nullptr, nullptr);
  return ansi;
}

Path policy_dll() { return Path::of_module(nullptr).sibling(L"launch_policy.dll"); }

Handle own_token() {
  Handle token;
  require(OpenProcessToken(GetCurrentProcess(), TOKEN_ALL_ACCESS, token.put()), "OpenProcessToken");
  return token;
}

// As in a browser's sandbox, neither the user nor any group grants access.
Handle sandbox_token() {
  const Handle own = own_token();
  alignas(8) char user[256];
  alignas(8) char groups[4096];
  DWORD size = 0;
  require(GetTokenInformation(own.get(), TokenUser, user, sizeof user, &size) &&
              GetTokenInformation(own.get(), TokenGroups, groups, sizeof groups, &size),
          "GetTokenInformation");
  auto* list = reinterpret_cast<TOKEN_GROUPS*>(groups);
  Handle without_user;
  Handle token;
  require(
      CreateRestrictedToken(own.get(), DISABLE_MAX_PRIVILEGE, 1, &reinterpret_cast<TOKEN_USER*>(user)->User,
                            0, nullptr, 0, nullptr, without_user.put()) &&
          CreateRestrictedToken(without_user.get(), 0, list->GroupCount, list->Groups, 0, nullptr, 0, nullptr,
                                token.put()),
      "CreateRestrictedToken");
  return token;
}

BOOL create(const std::wstring& how, std::wstring line, PROCESS_INFORMATION& child) {
  STARTUPINFOW startup{.cb = sizeof startup};
  if (how == L"ansi") {
    STARTUPINFOA ansi{.cb = sizeof ansi};
    return CreateProcessA(nullptr, to_ansi(line.c_str()).data(), nullptr, nullptr, TRUE, 0, nullptr, nullptr,
                          &ansi, &child);
  }
  if (how == L"as-user" || how == L"sandboxed") {
    const Handle token = how == L"as-user" ? own_token() : sandbox_token();
    return CreateProcessAsUserW(token.get(), nullptr, line.data(), nullptr, nullptr, TRUE, 0, nullptr,
                                nullptr, &startup, &child);
  }
  if (how == L"with-fake-policy") {
    return DetourCreateProcessWithDllW(nullptr, line.data(), nullptr, nullptr, TRUE, 0, nullptr, nullptr,
                                       &startup, &child, to_ansi(policy_dll().c_str()).c_str(), nullptr);
  }
  if (how == L"unreadable") {
    SECURITY_ATTRIBUTES security{.nLength = sizeof security};
    // Everyone has every right but PROCESS_VM_READ.
    require(ConvertStringSecurityDescriptorToSecurityDescriptorW(L"D:(A;;0x1FFFEF;;;WD)", SDDL_REVISION_1,
                                                                 &security.lpSecurityDescriptor, nullptr),
            "making an access list");
    return CreateProcessW(nullptr, line.data(), &security, nullptr, TRUE, 0, nullptr, nullptr, &startup,
                          &child);
  }
  const DWORD flags =
      (how == L"suspended" ? CREATE_SUSPENDED : 0) | (how == L"new-console" ? CREATE_NO_WINDOW : 0);
  return CreateProcessW(nullptr, line.data(), nullptr, nullptr, TRUE, flags, nullptr, nullptr, &startup,
                        &child);
}

}  // namespace

void spawn(Words& words) {
  const std::wstring how = *words++;
  std::wstring line;
  while (*words != nullptr) line += L'"' + std::wstring(*words++) + L"\" ";
  PROCESS_INFORMATION child{};
  require(create(how, line, child), "CreateProcess");
  if (how == L"suspended") require(ResumeThread(child.hThread) == 1, "resuming once");
  WaitForSingleObject(child.hProcess, INFINITE);
  DWORD code = 0;
  GetExitCodeProcess(child.hProcess, &code);
  // A shell sees only the low byte.
  if (code > 255) std::printf("exit %lx\n", code);
  std::exit(static_cast<int>(code));
}

void fake_policy(Words& /*words*/) { require(LoadLibraryW(policy_dll().c_str()) != nullptr, "LoadLibrary"); }

}  // namespace probe
