// Text files as people save them: in UTF-8 or, after a byte order mark, in UTF-16.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "common/platform.h"

namespace secheap {

// Folds ASCII letters only.
std::string in_lower_case(std::string_view text);

// The file's decoded text. Throws an error that names the file if it cannot be read or passes `limit_mib`.
std::string read_text_file(const fs::path& path, size_t limit_mib);

inline constexpr size_t kLongestLine = size_t{64} << 10;
// The most that is taken from one file where all of it has to be kept.
inline constexpr size_t kMaxEventsMib = 64;

enum class SizeLimit : bool { kNone, kMaxEvents };

// How a message names a file, or standard input for "-".
std::string name_of_source(const std::string& file);

// Calls `take` with each line that is not blank, without its ending.
void for_each_line(std::string_view text, const std::function<void(std::string_view)>& take);

// The same for a log, which is read a piece at a time. A line that is longer than kLongestLine may be cut,
// but stays longer. In a JSON document each event counts as a line. Throws an error that names the file.
void read_log_lines(const std::string& file, SizeLimit limit,
                    const std::function<void(std::string_view)>& take);

}  // namespace secheap
