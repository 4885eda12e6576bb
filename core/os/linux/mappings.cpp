#include "os/linux/mappings.h"

#include <cerrno>
#include <charconv>

#include "base/text.h"
#include "os/linux/proc_status.h"

namespace secheap::os {

Mappings::Mappings(char* buffer) : file_(open_about_self("maps")), buffer_(buffer) {
  if (!file_.is_open()) error_ = -file_.descriptor();
}

bool Mappings::next_line(std::string_view& line) {
  constexpr size_t kLongestKept = 256;
  for (size_t searched = 0; error_ == 0;) {
    if (const size_t end = unread_.find('\n', searched); end != std::string_view::npos) {
      line = slice(unread_, 0, end);
      unread_.remove_prefix(end + 1);
      return true;
    }
    searched = smaller(unread_.size(), kLongestKept);
    if (searched != 0) std::memmove(buffer_, unread_.data(), searched);
    const long length = system_call(SYS_read, file_.descriptor(), buffer_ + searched, kBufferSize - searched);
    if (length <= 0) {
      error_ = -length;
      break;
    }
    unread_ = {buffer_, searched + static_cast<size_t>(length)};
  }
  return false;
}

// START-END rwxp OFFSET DEVICE INODE NAME
bool Mappings::next(Mapping& mapping) {
  std::string_view line;
  if (!next_line(line)) return false;
  uintptr_t start = 0;
  uintptr_t end = 0;
  const char* at = std::from_chars(line.begin(), line.end(), start, 16).ptr;
  if (at != line.end()) at = std::from_chars(at + 1, line.end(), end, 16).ptr;
  if (start >= end || line.end() - at < 5) {
    error_ = EINVAL;
    return false;
  }
  const size_t name = smaller(line.find_first_of("/["), line.size());
  mapping = {pointer_to(start), pointer_to(end), at[1] == 'r',
             at[2] == 'w',      at[4] == 'p',    slice(line, name, line.size())};
  return true;
}

}  // namespace secheap::os
