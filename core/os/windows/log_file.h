// Opens files through ntdll, because CreateFileW takes its path from the heap.
#pragma once

#include <string_view>

#include "os/windows/objects.h"

namespace secheap::os {

inline constexpr NTSTATUS kSharingViolation = static_cast<NTSTATUS>(0xC0000043);
inline constexpr NTSTATUS kNameCollision = static_cast<NTSTATUS>(0xC0000035);

bool is_elevated();
// Service accounts are elevated too, but are no administrators.
bool is_elevated_administrator();

// Whether only administrators, the system and this process's own account can change a file or a folder.
bool is_closed_to_others(HANDLE object);

// Opens the folder at a full path, making what is missing. For an elevated process the path must be on a
// drive and pass no link or junction, and no other account but an administrator may change the folder.
bool open_log_folder(std::string_view path, Handle& folder);

// To read, write and rename, as the only writer. `disposition` is that of NtCreateFile.
NTSTATUS open_in(const Handle& folder, std::string_view name, ULONG disposition, Handle& file);

// Of a file that another process may have locked. Zero if there is none.
uint64_t size_in(const Handle& folder, std::string_view name);

// Within its folder, in place of any file of that name.
void rename_to(const Handle& file, const Handle& folder, std::string_view name);

}  // namespace secheap::os
