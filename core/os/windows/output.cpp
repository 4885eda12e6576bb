#include "os/output.h"

#include <algorithm>
#include <atomic>

#include "arch/compiler.h"
#include "base/bits.h"
#include "os/identity.h"
#include "os/windows/system.h"

#ifndef __MINGW32__  // Only MinGW's winternl.h declares it.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" NTSTATUS NTAPI NtSetInformationFile(HANDLE, IO_STATUS_BLOCK*, void*, ULONG,
                                               FILE_INFORMATION_CLASS);
#endif

namespace secheap::os {
namespace {

constexpr NTSTATUS kSharingViolation = static_cast<NTSTATUS>(0xC0000043);
constexpr NTSTATUS kNameCollision = static_cast<NTSTATUS>(0xC0000035);
constexpr ULONG kDontReparse = 0x1000;
constexpr auto kRenameInformation = static_cast<FILE_INFORMATION_CLASS>(10);
constexpr ULONG kShareAll = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;
constexpr ACCESS_MASK kFolderAccess = FILE_TRAVERSE | READ_CONTROL;
constexpr ACCESS_MASK kControl = FILE_WRITE_DATA | FILE_APPEND_DATA | DELETE | FILE_DELETE_CHILD | WRITE_DAC |
                                 WRITE_OWNER | GENERIC_WRITE | GENERIC_ALL;

// Through ntdll, because CreateFileW takes its path from the heap.
NTSTATUS open(HANDLE folder, std::string_view name, ACCESS_MASK access, ULONG share, ULONG disposition,
              ULONG options, Handle& file) {
  wchar_t wide[MAX_PATH];
  const auto size = static_cast<USHORT>(to_wide(name, wide, MAX_PATH) * sizeof(wchar_t));
  UNICODE_STRING text = {size, size, wide};
  // A drive letter is itself a link, so the root is opened without that flag.
  const ULONG flags = OBJ_CASE_INSENSITIVE | (folder != nullptr && is_elevated() ? kDontReparse : 0);
  OBJECT_ATTRIBUTES attributes = {};
  InitializeObjectAttributes(&attributes, &text, flags, folder, nullptr);
  IO_STATUS_BLOCK io;
  HANDLE opened = nullptr;
  const NTSTATUS status =
      NtCreateFile(&opened, access | SYNCHRONIZE, &attributes, &io, nullptr, FILE_ATTRIBUTE_NORMAL, share,
                   disposition, options | FILE_SYNCHRONOUS_IO_NONALERT, nullptr, 0);
  file = Handle(NT_SUCCESS(status) ? opened : nullptr);
  return status;
}

bool is_administrators(const SID* sid) {
  const DWORD* parts = sid->SubAuthority;
  return sid->IdentifierAuthority.Value[5] == 5 && sid->SubAuthorityCount == 2 &&
         parts[0] == SECURITY_BUILTIN_DOMAIN_RID && parts[1] == DOMAIN_ALIAS_RID_ADMINS;
}

bool is_trusted(const SID* sid, const SID* own) {
  const DWORD* parts = sid->SubAuthority;
  const BYTE authority = sid->IdentifierAuthority.Value[5];
  if (authority == 5 && sid->SubAuthorityCount >= 1) {
    if (parts[0] == SECURITY_LOCAL_SYSTEM_RID || is_administrators(sid)) return true;
    if (sid->SubAuthorityCount == 6 && parts[0] == SECURITY_SERVICE_ID_BASE_RID) {
      return parts[1] == SECURITY_TRUSTED_INSTALLER_RID1;
    }
  }
  bool same =
      authority == own->IdentifierAuthority.Value[5] && sid->SubAuthorityCount == own->SubAuthorityCount;
  const DWORD* own_parts = own->SubAuthority;
  for (size_t i = 0; same && i < sid->SubAuthorityCount; ++i) same = parts[i] == own_parts[i];
  return same;
}

size_t next_backslash(std::string_view path, size_t from) {
  while (from < path.size() && path[from] != '\\') ++from;
  return smaller(from, path.size());
}

// Opens the folder at a full path, making what is missing. For an elevated process the path must be on a
// drive and pass no link or junction, and no other account but an administrator may change the folder.
bool open_log_folder(std::string_view path, Handle& folder) {
  if (path.size() < 2) return false;
  const bool is_share = path[0] == '\\';
  if (is_share && is_elevated()) return false;
  size_t end = is_share ? next_backslash(path, next_backslash(path, 2) + 1) : 2;
  Text<MAX_PATH> root;
  root << (is_share ? "\\??\\UNC" : "\\??\\") << slice(path, is_share ? 1 : 0, end) << '\\';
  open(nullptr, root.view(), kFolderAccess, kShareAll, FILE_OPEN, FILE_DIRECTORY_FILE, folder);

  while (folder && end < path.size()) {
    const size_t start = end + 1;
    end = next_backslash(path, start);
    const std::string_view name = slice(path, start, end);
    // Folders on the way need only be passed, which every account may do.
    const ACCESS_MASK access = end == path.size() ? kFolderAccess : 0;
    Handle inner;
    open(folder.get(), name, access, kShareAll, FILE_OPEN, FILE_DIRECTORY_FILE, inner);
    if (!inner) open(folder.get(), name, access, kShareAll, FILE_OPEN_IF, FILE_DIRECTORY_FILE, inner);
    folder = std::move(inner);
  }
  return folder && (!is_elevated() || is_closed_to_others(folder.get()));
}

// To read, write and rename, as the only writer. `disposition` is that of NtCreateFile.
NTSTATUS open_in(const Handle& folder, std::string_view name, ULONG disposition, Handle& file) {
  const NTSTATUS status =
      open(folder.get(), name, GENERIC_READ | GENERIC_WRITE | DELETE, FILE_SHARE_READ | FILE_SHARE_DELETE,
           disposition, FILE_NON_DIRECTORY_FILE, file);
  BY_HANDLE_FILE_INFORMATION about;
  if (file && is_elevated() &&
      (GetFileInformationByHandle(file.get(), &about) == FALSE || about.nNumberOfLinks > 1)) {
    file.reset();
  }
  return status;
}

// Of a file that another process may have locked. Zero if there is none.
uint64_t size_in(const Handle& folder, std::string_view name) {
  Handle file;
  open(folder.get(), name, FILE_READ_ATTRIBUTES, kShareAll, FILE_OPEN, FILE_NON_DIRECTORY_FILE, file);
  LARGE_INTEGER size = {};
  return file && GetFileSizeEx(file.get(), &size) != FALSE ? static_cast<uint64_t>(size.QuadPart) : 0;
}

// Within its folder, in place of any file of that name.
void rename_to(const Handle& file, const Handle& folder, std::string_view name) {
  struct {
    BOOLEAN replace;
    HANDLE folder;
    ULONG size;
    wchar_t name[MAX_PATH];
  } request;
  request.replace = TRUE;
  request.folder = folder.get();
  request.size = static_cast<ULONG>(to_wide(name, request.name, MAX_PATH) * sizeof(wchar_t));
  IO_STATUS_BLOCK io;
  NtSetInformationFile(file.get(), &io, &request, sizeof request, kRenameInformation);
}

// SecHeap holds a log for one line. One that stays locked and does not grow is in another program's hands.
constexpr uint64_t kLockTimeoutMilliseconds = 300;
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

SECHEAP_NOINLINE void rotate(const Handle& file, const Handle& folder, std::string_view name) {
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
      deadline = GetTickCount64() + kLockTimeoutMilliseconds;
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
  if (end >= kMaxLogBytes) rotate(file, folder, name);
  return end;
}

}  // namespace

bool query_token(TOKEN_INFORMATION_CLASS what, void* buffer, ULONG size) {
  HANDLE opened = nullptr;
  NtOpenProcessToken(GetCurrentProcess(), TOKEN_QUERY, &opened);
  const Handle token(opened);
  return token && NT_SUCCESS(NtQueryInformationToken(token.get(), what, buffer, size, &size));
}

bool is_elevated() {
  TOKEN_ELEVATION elevation = {};
  return !query_token(TokenElevation, &elevation, sizeof elevation) || elevation.TokenIsElevated != 0;
}

bool is_elevated_administrator() {
  // A token has at most 1,024 groups.
  struct Groups {
    TOKEN_GROUPS list;
    char room[1024 * (sizeof(SID_AND_ATTRIBUTES) + SECURITY_MAX_SID_SIZE)];
  };
  if (!is_elevated()) return false;
  const auto groups = make_pages<Groups>();
  if (!groups || !query_token(TokenGroups, groups.get(), sizeof(Groups))) return true;
  const SID_AND_ATTRIBUTES* first = groups->list.Groups;
  return std::any_of(first, first + groups->list.GroupCount, [](const SID_AND_ATTRIBUTES& group) {
    return (group.Attributes & SE_GROUP_ENABLED) != 0 &&
           is_administrators(static_cast<const SID*>(group.Sid));
  });
}

bool is_closed_to_others(HANDLE object) {
  alignas(TOKEN_USER) char user[sizeof(TOKEN_USER) + SECURITY_MAX_SID_SIZE];
  alignas(SECURITY_DESCRIPTOR_RELATIVE) char bytes[1536];
  ULONG size = sizeof bytes;
  if (!query_token(TokenUser, user, sizeof user) ||
      !NT_SUCCESS(NtQuerySecurityObject(object, OWNER_SECURITY_INFORMATION | DACL_SECURITY_INFORMATION, bytes,
                                        size, &size))) {
    return false;
  }
  const auto* own = static_cast<const SID*>(reinterpret_cast<const TOKEN_USER*>(user)->User.Sid);
  const auto* security = reinterpret_cast<const SECURITY_DESCRIPTOR_RELATIVE*>(bytes);
  if (security->Owner == 0 || security->Dacl == 0) return false;
  if (!is_trusted(reinterpret_cast<const SID*>(bytes + security->Owner), own)) return false;

  const auto* list = reinterpret_cast<const ACL*>(bytes + security->Dacl);
  uintptr_t at = address_of(list + 1);
  for (size_t i = 0; i < list->AceCount; ++i) {
    const auto* entry = pointer_to<const ACCESS_ALLOWED_ACE>(at);
    at += entry->Header.AceSize;
    if (entry->Header.AceType == ACCESS_DENIED_ACE_TYPE || (entry->Header.AceFlags & INHERIT_ONLY_ACE) != 0)
      continue;
    if ((entry->Mask & kControl) != 0 && !is_trusted(reinterpret_cast<const SID*>(&entry->SidStart), own)) {
      return false;
    }
  }
  return true;
}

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
