// Files that every program reads, and only root writes.
#pragma once

#include <filesystem>
#include <string_view>

#include "os/linux/file.h"

namespace secheap::rules {

// Throws unless the caller is root.
void require_root();

bool is_policy_folder_trusted();

// Throws unless the caller is root. Makes /etc/secheap if need be, and keeps other commands waiting for as
// long as the result lives.
os::File lock_policy();

// Whatever the umask.
void make_public_folders(const std::filesystem::path& folder);

// A reader sees the old contents or the new, also after a crash.
void replace_file(const std::filesystem::path& file, std::string_view contents);
void replace_link(const std::filesystem::path& link, const std::filesystem::path& target);

}  // namespace secheap::rules
