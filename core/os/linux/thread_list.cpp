#include "os/linux/thread_list.h"

#include <sys/stat.h>

#include <cerrno>
#include <charconv>

#include "base/bits.h"
#include "base/text.h"
#include "os/identity.h"
#include "os/linux/proc_status.h"

namespace secheap::os {
namespace {

File open_about(long id, std::string_view name) {
  Text<48> path;
  (path << "/proc/self/task/").decimal(static_cast<uint64_t>(id)) << '/' << name;
  return {path.c_str(), O_RDONLY};
}

}  // namespace

ThreadList::ThreadList()
    : folder_("/proc/self/task", O_RDONLY | O_DIRECTORY), self_(system_call(SYS_gettid)) {}

bool ThreadList::next(long& id) {
  while (folder_.is_open()) {
    if (at_ == length_) {
      at_ = 0;
      length_ = system_call(SYS_getdents64, folder_.descriptor(), entries_, sizeof entries_);
      if (length_ <= 0) break;
    }
    const auto* entry = reinterpret_cast<const dirent64*>(entries_ + at_);
    at_ += entry->d_reclen;
    const std::string_view name = entry->d_name;
    id = 0;
    std::from_chars(name.begin(), name.end(), id);
    has_met_self_ |= id == self_;
    if (id != 0 && id != self_) return true;
  }
  return false;
}

long ThreadList::error() const {
  if (!folder_.is_open()) return -folder_.descriptor();
  if (length_ < 0 || self_ < 0) return -smaller(length_, self_);
  if (has_met_self_) return 0;
  // A listing may end early when a thread does.
  struct stat own = {};
  Text<48> name;
  name.decimal(static_cast<uint64_t>(self_));
  return system_call(SYS_newfstatat, folder_.descriptor(), name.c_str(), &own, 0) == 0 ? EAGAIN : ENOENT;
}

// PID (NAME) STATE PARENT GROUP SESSION TERMINAL FOREGROUND FLAGS
ThreadState::ThreadState(long id) {
  constexpr unsigned kWorkerFlag = 0x10;
  const File file = open_about(id, "stat");
  char text[128];
  const long length = system_call(SYS_read, file.descriptor(), text, sizeof text);
  runs_no_program_ = file.descriptor() == -ENOENT || file.descriptor() == -ESRCH || length == -ESRCH ||
                     length == 0 ||
                     (!file.is_open() && system_call(SYS_tgkill, process_id(), id, 0) == -ESRCH);
  const std::string_view line(text, static_cast<size_t>(larger(length, 0L)));
  size_t at = line.rfind(')');
  if (at == std::string_view::npos || at + 2 >= line.size()) return;
  at += 2;
  const char state = line[at];
  for (int field = 0; field < 6; ++field) at = smaller(line.find(' ', at), line.size() - 1) + 1;
  unsigned flags = 0;
  std::from_chars(line.begin() + at, line.end(), flags);
  runs_no_program_ = state == 'Z' || state == 'X' || (flags & kWorkerFlag) != 0;
  is_at_rest_ = state != 'R' && state != 'D';
}

bool has_signal_pending(long id, int number) {
  uint64_t pending = 0;
  return read_status_field(open_about(id, "status"), "\nSigPnd:\t", pending) == Field::kRead &&
         (pending >> (number - 1) & 1) != 0;
}

}  // namespace secheap::os
