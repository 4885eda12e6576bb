#include "os/windows/log_file.h"

#include <algorithm>

#include "base/bits.h"

#ifndef __MINGW32__  // Only MinGW's winternl.h declares it.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" NTSTATUS NTAPI NtSetInformationFile(HANDLE, IO_STATUS_BLOCK*, void*, ULONG,
                                               FILE_INFORMATION_CLASS);
#endif

namespace secheap::os {
namespace {

constexpr ULONG kDontReparse = 0x1000;
constexpr auto kRenameInformation = static_cast<FILE_INFORMATION_CLASS>(10);
constexpr ULONG kShareAll = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;
constexpr ACCESS_MASK kFolderAccess = FILE_TRAVERSE | READ_CONTROL;
constexpr ACCESS_MASK kControl = FILE_WRITE_DATA | FILE_APPEND_DATA | DELETE | FILE_DELETE_CHILD | WRITE_DAC |
                                 WRITE_OWNER | GENERIC_WRITE | GENERIC_ALL;

bool query_token(TOKEN_INFORMATION_CLASS what, void* buffer, ULONG size) {
  HANDLE opened = nullptr;
  NtOpenProcessToken(GetCurrentProcess(), TOKEN_QUERY, &opened);
  const Handle token(opened);
  return token && NT_SUCCESS(NtQueryInformationToken(token.get(), what, buffer, size, &size));
}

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

}  // namespace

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

uint64_t size_in(const Handle& folder, std::string_view name) {
  Handle file;
  open(folder.get(), name, FILE_READ_ATTRIBUTES, kShareAll, FILE_OPEN, FILE_NON_DIRECTORY_FILE, file);
  LARGE_INTEGER size = {};
  return file && GetFileSizeEx(file.get(), &size) != FALSE ? static_cast<uint64_t>(size.QuadPart) : 0;
}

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

}  // namespace secheap::os
