// What linux/ and windows/ each provide for reading logs.
#pragma once

#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <vector>

namespace secheap {

// Fills the buffer, unless the end comes first, and returns the number of bytes.
using ByteSource = std::function<size_t(std::span<char>)>;

// "-" is standard input. Linux unpacks gzip. Both this and the source throw an error that names the file.
ByteSource open_log(const std::string& file);

// For root or an elevated administrator, the folders in which other accounts keep their logs, if they do.
std::vector<std::filesystem::path> other_accounts_log_folders();

// Whether this is a plain file to which no link leads on, as one in another account's folder has to be.
bool is_plain_log(const std::filesystem::path& file);

}  // namespace secheap
