#include "os/windows/event_log.h"

#include <atomic>

#include "arch/compiler.h"
#include "os/identity.h"
#include "os/windows/log_file.h"

namespace secheap::os {
namespace {

// SecHeap holds a log for one line. One that stays locked and does not grow is in another program's hands.
constexpr uint64_t kPatienceMilliseconds = 300;
// The command reads this file as it reads a rotated part.
constexpr std::string_view kSpareLogSuffix = ".0";
constexpr uint32_t kOutboxSlots = 1024;
constexpr uint32_t kOutboxTries = 64;

// In the order of Log.
constinit char logs[3][kPathCapacity] = {};

const char* path_of(Log log) { return logs[static_cast<size_t>(log)]; }

// `length` is what a Win32 call returned for `start`, which holds MAX_PATH characters.
void set_path(Log log, const wchar_t* start, DWORD length, std::string_view rest) {
  TextWriter out(logs[static_cast<size_t>(log)], kPathCapacity);
  if (length == 0 || length >= MAX_PATH) return;
  std::wstring_view wide(start, length);
  if (length > 6 && start[0] == L'\\' && start[2] == L'?' && start[5] == L':') wide.remove_prefix(4);
  if (wide.back() == L'\\') wide.remove_suffix(1);
  write_utf8(out, wide);
  out << rest;
}

std::string_view folder_of(std::string_view path) {
  while (!path.empty() && path.back() != '\\') path.remove_suffix(1);
  return path.empty() ? path : slice(path, 0, path.size() - 1);
}

Log usual_log() { return is_elevated_administrator() ? Log::kMachine : Log::kUser; }

// Leaves the file pointer at the end.
bool ends_a_line(const Handle& file) {
  char last = '\n';
  DWORD count = 0;
  if (SetFilePointerEx(file.get(), {.QuadPart = -1}, nullptr, FILE_END) != FALSE) {
    ReadFile(file.get(), &last, 1, &count, nullptr);
  }
  SetFilePointerEx(file.get(), {}, nullptr, FILE_END);
  return last == '\n';
}

SECHEAP_NOINLINE void retire(const Handle& file, const Handle& folder, std::string_view name) {
  Text<MAX_PATH> older;
  rename_to(file, folder, (older << name << kOlderLogSuffix).view());
}

std::string_view name_in(std::string_view path) {
  return slice(path, folder_of(path).size() + 1, path.size());
}

bool open_folder_of(Log log, Handle& folder) {
  return (log == Log::kChosen || log == usual_log()) && open_log_folder(folder_of(path_of(log)), folder);
}

// Being the file's only writer is the lock. The last error says whether another program is in the way.
Handle open_log(const Handle& folder, std::string_view name, ULONG disposition) {
  Handle file;
  uint64_t size = UINT64_MAX;
  uint64_t deadline = 0;
  while (open_in(folder, name, disposition, file) == kSharingViolation) {
    if (const uint64_t now = size_in(folder, name); std::exchange(size, now) != now)
      deadline = GetTickCount64() + kPatienceMilliseconds;
    if (GetTickCount64() >= deadline) {
      SetLastError(ERROR_LOCK_VIOLATION);
      return file;
    }
    Sleep(2);
  }
  SetLastError(NO_ERROR);
  return file;
}

// Returns the offset after the line, or zero if it could not be written.
uint64_t append(const Handle& folder, std::string_view name, std::string_view line) {
  const Handle file = open_log(folder, name, FILE_OPEN_IF);
  LARGE_INTEGER size = {};
  if (!file || !(ends_a_line(file) || write_all(file.get(), "\n")) || !write_all(file.get(), line) ||
      GetFileSizeEx(file.get(), &size) == FALSE)
    return 0;
  const auto end = static_cast<uint64_t>(size.QuadPart);
  if (end >= kMaxLogBytes) retire(file, folder, name);
  return end;
}

}  // namespace

void find_logs(std::string_view chosen) {
  const KeepLastError keep;
  wchar_t given[MAX_PATH];
  wchar_t full[MAX_PATH];
  const bool is_chosen = to_wide(chosen, given, MAX_PATH) != 0;
  set_path(Log::kChosen, full, is_chosen ? GetFullPathNameW(given, MAX_PATH, full, nullptr) : 0, "");
  set_path(Log::kUser, full, GetEnvironmentVariableW(L"LOCALAPPDATA", full, MAX_PATH),
           "\\SecHeap\\events.jsonl");
  set_path(Log::kMachine, full, GetSystemWindowsDirectoryW(full, MAX_PATH), "\\Logs\\SecHeap\\events.jsonl");
}

void write_log_path(TextWriter& out, Log log) { out << path_of(log); }

bool append_to_log(Log log, std::string_view line, uint64_t& end) {
  const KeepLastError keep;
  end = 0;
  if (equal_ignoring_case(path_of(log), R"(\\.\NUL)")) return true;
  Handle folder;
  if (!open_folder_of(log, folder)) return false;
  end = append(folder, name_in(path_of(log)), line);
  // A chosen log has the usual one to fall back on.
  if (end != 0 || log == Log::kChosen || GetLastError() != ERROR_LOCK_VIOLATION) return end != 0;
  Text<MAX_PATH> spare;
  return append(folder, (spare << name_in(path_of(log)) << kSpareLogSuffix).view(), line) != 0;
}

bool amend_log(Log log, uint64_t end, std::string_view before, std::string_view after) {
  const KeepLastError keep;
  Handle folder;
  if (!open_folder_of(log, folder)) return false;
  const Handle file = open_log(folder, name_in(path_of(log)), FILE_OPEN);
  const auto seek = [&] {
    return SetFilePointerEx(file.get(), {.QuadPart = static_cast<LONGLONG>(end - before.size())}, nullptr,
                            FILE_BEGIN) != FALSE;
  };
  char found[kLongestAmendment];
  DWORD size = 0;
  return file && seek() &&
         ReadFile(file.get(), found, static_cast<DWORD>(before.size()), &size, nullptr) != FALSE &&
         std::string_view(found, size) == before && seek() && write_all(file.get(), after);
}

void write_outbox_path(TextWriter& out) {
  const std::string_view folder = folder_of(path_of(usual_log()));
  if (!folder.empty()) out << folder << "\\outbox";
}

void send_to_system_log(Action /*action*/, std::string_view line) {
  static constinit std::atomic<uint32_t> sent{0};
  const KeepLastError keep;
  Text<kPathCapacity> path;
  write_outbox_path(path);
  Handle folder;
  if (!open_log_folder(path.view(), folder)) return;

  // The fixed set of names bounds the outbox when nothing empties it.
  Handle file;
  for (uint32_t tries = 0; tries < kOutboxTries; ++tries) {
    Text<16> name;
    name.decimal((process_id() * 17 + sent++) % kOutboxSlots) << ".json";
    if (open_in(folder, name.view(), FILE_CREATE, file) != kNameCollision) break;
  }
  if (file) write_all(file.get(), line);
}

}  // namespace secheap::os
