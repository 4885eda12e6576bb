// Text files as people save them: in UTF-8 or, after a byte order mark, in UTF-16.
#pragma once

#include <filesystem>
#include <string>

namespace secheap {

// Folds ASCII letters only.
std::string in_lower_case(std::string_view text);

// Gives UTF-8 without the mark. Throws an error that starts with `name` if the UTF-16 is not valid.
std::string decode_text(const std::string& bytes, const std::string& name);

// The file's decoded text. Throws an error that names the file if it cannot be read or passes `limit_mib`.
std::string read_text_file(const std::filesystem::path& path, size_t limit_mib);

}  // namespace secheap
