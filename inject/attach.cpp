#include "inject/inject.h"
#include "inject/parcel.h"
#include "inject/request.h"
#include "os/windows/handle.h"

// It must follow windows.h.
#include <tlhelp32.h>

namespace secheap::inject {
namespace {

constexpr int kModuleListTries = 40;
constexpr DWORD kRetryMilliseconds = 50;

Obstacle check_modules_once(HANDLE process, const Path& dll) {
  const Handle snapshot(CreateToolhelp32Snapshot(TH32CS_SNAPMODULE, GetProcessId(process)));
  if (!snapshot)
    return GetLastError() == ERROR_ACCESS_DENIED ? Obstacle::kAccessDenied : Obstacle::kNotStarted;
  Obstacle found = Obstacle::kNotStarted;
  MODULEENTRY32W module{.dwSize = sizeof module};
  for (BOOL more = Module32FirstW(snapshot.get(), &module); more;
       more = Module32NextW(snapshot.get(), &module)) {
    const std::wstring_view name(module.szModule, static_cast<size_t>(lstrlenW(module.szModule)));
    if (same_name(name, dll.name())) return Obstacle::kAlreadyLoaded;
    // At any other address, a thread started at our LoadLibraryW would crash the process.
    if (same_name(name, L"kernel32.dll") && module.hModule == GetModuleHandleW(L"kernel32.dll")) {
      found = Obstacle::kNone;
    }
  }
  return found;
}

// The list cannot be read while the process starts, or while its loader changes it.
Obstacle check_modules(HANDLE process, const Path& dll) {
  for (int tries = 1;; ++tries) {
    const Obstacle found = check_modules_once(process, dll);
    if (found != Obstacle::kNotStarted || tries == kModuleListTries) return found;
    if (WaitForSingleObject(process, kRetryMilliseconds) == WAIT_OBJECT_0) return Obstacle::kExited;
  }
}

}  // namespace

Obstacle attach(const Job& job, const Path& dll) {
  if (const Obstacle found = check_modules(job.process, dll); found != Obstacle::kNone) return found;
  const View<Reply> reply(
      static_cast<Reply*>(MapViewOfFile(job.reply_section, FILE_MAP_WRITE, 0, 0, sizeof(Reply))));
  Parcel parcel(job);
  void* path = reply && parcel ? parcel.add_path(dll) : nullptr;
  if (path == nullptr) return Obstacle::kAccessDenied;
  const auto start = reinterpret_cast<LPTHREAD_START_ROUTINE>(load_library_address());
  const Handle thread(CreateRemoteThread(job.process, nullptr, 0, start, path, 0, nullptr));
  if (!thread) return Obstacle::kAccessDenied;

  // Killing a late thread could leave the loader lock held. It stays, and the DLL finds the request
  // withdrawn.
  const bool ended = WaitForSingleObject(thread.get(), kAttachMilliseconds) == WAIT_OBJECT_0;
  const bool taken = !reply->leave_sent(Reply::State::kWithdrawn);
  if (taken || !ended) parcel.hand_over_request();
  if (!ended) parcel.hand_over_path();

  if (reply->state >= Reply::State::kConfirmed) return Obstacle::kNone;
  if (!ended) return Obstacle::kTimedOut;
  // Another attach may have come first.
  const bool loaded = !taken && check_modules_once(job.process, dll) == Obstacle::kAlreadyLoaded;
  return loaded ? Obstacle::kAlreadyLoaded : Obstacle::kNotLoaded;
}

}  // namespace secheap::inject
