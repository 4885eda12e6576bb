// What a parent gives to a child.
#include <fcntl.h>
#include <io.h>

#include <cstring>
#include <cwchar>
#include <string>

#include "probe.h"

namespace probe {
namespace {

// The standard streams, a descriptor of the C runtime, and a file that is only inherited.
constexpr int kDescriptors = 4;
constexpr int kFiles = 5;

std::wstring file_in(const std::wstring& folder, int number) {
  return folder + L'.' + std::to_wstring(number);
}

}  // namespace

void lend(Words& words) {
  const std::wstring folder = *words++;
  require(CreateDirectoryW(folder.c_str(), nullptr), "CreateDirectory");
  SECURITY_ATTRIBUTES inheritable{sizeof inheritable, nullptr, TRUE};
  HANDLE handles[kFiles + 2];
  for (int i = 0; i < kFiles; ++i) {
    handles[i] = CreateFileW(file_in(folder, i).c_str(), GENERIC_READ | GENERIC_WRITE, 0, &inheritable,
                             CREATE_NEW, 0, nullptr);
  }
  require(CreatePipe(&handles[kFiles], &handles[kFiles + 1], &inheritable, 0), "CreatePipe");

  // The C runtime's table: a count, a flag for each descriptor that is open, and their handles.
  BYTE table[sizeof(int) + kDescriptors * (1 + sizeof(HANDLE))] = {kDescriptors, 0, 0, 0, 1, 1, 1, 1};
  std::memcpy(table + sizeof(int) + kDescriptors, handles, kDescriptors * sizeof(HANDLE));
  STARTUPINFOW startup{.cb = sizeof startup,
                       .dwFlags = STARTF_USESTDHANDLES,
                       .cbReserved2 = sizeof table,
                       .lpReserved2 = table,
                       .hStdInput = handles[0],
                       .hStdOutput = handles[1],
                       .hStdError = handles[2]};
  std::wstring line;
  while (*words != nullptr) line += L'"' + std::wstring(*words++) + L"\" ";
  line += L"give-back \"" + folder + L'"';
  for (int i = kDescriptors; i < kFiles + 2; ++i) line += L' ' + std::to_wstring(HandleToULong(handles[i]));
  PROCESS_INFORMATION child{};
  require(CreateProcessW(nullptr, line.data(), nullptr, nullptr, TRUE, CREATE_SUSPENDED, nullptr,
                         folder.c_str(), &startup, &child),
          "CreateProcess");
  for (HANDLE handle : handles) CloseHandle(handle);
  ResumeThread(child.hThread);
  WaitForSingleObject(child.hProcess, INFINITE);
  DWORD code = 0;
  GetExitCodeProcess(child.hProcess, &code);
  std::exit(static_cast<int>(code));
}

void give_back(Words& words) {
  const std::wstring folder = *words++;
  const auto next_handle = [&] { return ULongToHandle(std::wcstoul(*words++, nullptr, 10)); };
  HANDLE file = next_handle();
  HANDLE reader = next_handle();
  CloseHandle(next_handle());
  CloseHandle(file);
  for (int i = 0; i < kDescriptors; ++i) _close(i);
  SetCurrentDirectoryW(L"\\");

  int held = RemoveDirectoryW(folder.c_str()) ? 0 : 128;
  for (int i = 0; i < kFiles; ++i) held |= DeleteFileW(file_in(folder, i).c_str()) ? 0 : 1 << i;
  if (PeekNamedPipe(reader, nullptr, 0, nullptr, nullptr, nullptr) || GetLastError() != ERROR_BROKEN_PIPE)
    held |= 32;
  std::exit(held != 0 ? held : 64);
}

void embed_manifest(Words& words) {
  HANDLE update = BeginUpdateResourceW(*words++, FALSE);
  char text[4096];
  const int size = WideCharToMultiByte(CP_UTF8, 0, *words++, -1, text, sizeof text, nullptr, nullptr);
  constexpr int kManifest = 24;
  require(UpdateResourceW(update, MAKEINTRESOURCEW(kManifest), MAKEINTRESOURCEW(1), 0, text,
                          static_cast<DWORD>(size - 1)) &&
              EndUpdateResourceW(update, FALSE),
          "UpdateResource");
}

void show_access(Words& /*words*/) {
  say(OpenProcess(PROCESS_VM_READ, FALSE, GetCurrentProcessId()) != nullptr ? "readable" : "unreadable");
}

}  // namespace probe
