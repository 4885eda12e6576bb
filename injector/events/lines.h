// Lines of logs, as they are read and as they are printed: a piece at a time.
#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace secheap {

inline constexpr size_t kLongestLine = size_t{64} << 10;
// The most that is taken from one file where all of it has to be kept.
inline constexpr size_t kMaxEventsMib = 64;

enum class SizeLimit : bool { kNone, kMaxEvents };

// How a message names a file, or standard input for "-".
std::string name_of_source(const std::string& file);

// Calls `take` with each line that is not blank, in UTF-8. One that is longer than kLongestLine may be cut,
// but stays longer. In a JSON document each event counts as a line. Throws an error that names the file.
void read_log_lines(const std::string& file, SizeLimit limit,
                    const std::function<void(std::string_view)>& take);

// Gathers lines for standard output. finish() prints the last of them.
class LinePrinter {
 public:
  void add(std::string_view line);
  void finish();

 private:
  std::string waiting_;
};

}  // namespace secheap
