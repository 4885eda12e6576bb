#pragma once

#include <filesystem>
#include <functional>
#include <iosfwd>
#include <string>

namespace secheap {

// Each gives UTF-8 for UTF-8 or, after a byte order mark, UTF-16. They throw an error that names the source
// if it cannot be read or is larger than `limit_mib`.
std::string read_text(std::istream& stream, const std::string& name, size_t limit_mib);
std::string read_text_file(const std::filesystem::path& path, size_t limit_mib);

// Calls `take` with each line that is not blank, without its ending.
void for_each_line(std::string_view text, const std::function<void(std::string_view)>& take);

}  // namespace secheap
