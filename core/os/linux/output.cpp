#include "os/output.h"

#include <sys/auxv.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syslog.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <ctime>
#include <initializer_list>
#include <optional>

#include "arch/compiler.h"
#include "os/identity.h"
#include "os/linux/file.h"
#include "os/linux/sandbox.h"
#include "os/linux/signals.h"
#include "os/linux/system.h"

namespace secheap::os {
namespace {

struct FileIdentity {
  long error;
  dev_t device;
  ino_t inode;
  // Zero if unknown. A new file may get the inode's number once the old one is removed and closed.
  int64_t birth;
};

constinit std::optional<FileIdentity> first_standard_error;
constinit std::atomic<bool> was_same_file{true};

FileIdentity identify_standard_error() {
  struct stat status = {};
  long error = system_call(SYS_newfstatat, 2, "", &status, AT_EMPTY_PATH);
  if (error != 0 && error != -EBADF) error = system_call(SYS_fstat, 2, &status);
  struct statx more = {};
  if (S_ISREG(status.st_mode)) system_call(SYS_statx, 2, "", AT_EMPTY_PATH, STATX_BTIME, &more);
  return {error, status.st_dev, status.st_ino, more.stx_btime.tv_sec ^ int64_t{more.stx_btime.tv_nsec} << 32};
}

constexpr int kLockTries = 100;
constexpr timespec kLockPause = {.tv_sec = 0, .tv_nsec = 2000000};

constinit char chosen_log[kPathCapacity] = {};
constinit char user_log[kPathCapacity] = {};

uid_t effective_user() {
  const long user = system_call(SYS_geteuid);
  return static_cast<uid_t>(user >= 0 ? static_cast<unsigned long>(user) : getauxval(AT_EUID));
}

// Plain loops, because the string functions may be interposed. Null unless the value is an absolute path.
const char* folder_in(std::string_view name_and_equals) {
  for (char** entry = environ; *entry != nullptr; ++entry) {
    size_t same = 0;
    while (same < name_and_equals.size() && (*entry)[same] == name_and_equals[same]) ++same;
    if (same == name_and_equals.size()) return (*entry)[same] == '/' ? *entry + same : nullptr;
  }
  return nullptr;
}

void find_user_log() {
  TextWriter out(user_log, sizeof user_log);
  if (environ == nullptr || getauxval(AT_SECURE) != 0) return;
  const char* state = folder_in("XDG_STATE_HOME=");
  const char* folder = state != nullptr ? state : folder_in("HOME=");
  if (folder == nullptr) return;
  while (*folder != '\0') out << *folder++;
  out << (state != nullptr ? "" : "/.local/state") << "/secheap/events.jsonl";
  if (out.truncated()) out.clear();
}

bool is_trusted(const struct stat& status) {
  return status.st_uid == 0 || (status.st_uid == effective_user() && getauxval(AT_SECURE) == 0);
}

long describe(const File& folder, const char* name, struct stat& status) {
  return system_call(SYS_newfstatat, folder.descriptor(), name, &status, AT_EMPTY_PATH);
}

// Nobody else may swap an entry of the log's own folder. A folder on the way may be open to a group that root
// chose, as /var/log is on Ubuntu: each step is checked after it is opened.
bool is_safe_folder(const File& folder, bool is_last) {
  struct stat status = {};
  if (describe(folder, "", status) != 0 || !is_trusted(status)) return false;
  const mode_t others = S_IWOTH | (is_last || status.st_uid != 0 ? S_IWGRP : 0);
  return (status.st_mode & others) == 0 || (status.st_mode & S_ISVTX) != 0;
}

// Opens the folder of an absolute path, making what is missing, and leaves `path` at the file's name.
File open_folder_of(char*& path, bool is_privileged) {
  const int flags = O_PATH | O_DIRECTORY | (is_privileged ? O_NOFOLLOW : 0);
  File folder("/", flags);
  for (char* end = ++path; *end != '\0' && folder.is_open(); ++end) {
    if (*end != '/') continue;
    *end = '\0';
    const char* name = std::exchange(path, end + 1);
    if (*name == '\0') continue;
    if (is_privileged && !is_safe_folder(folder, false)) return File(-EACCES);
    File inner(folder, name, flags);
    if (inner.descriptor() == -ENOENT) {
      system_call(SYS_mkdirat, folder.descriptor(), name, 0700);
      inner = File(folder, name, flags);
    }
    folder = std::move(inner);
  }
  return !is_privileged || is_safe_folder(folder, true) ? std::move(folder) : File(-EACCES);
}

// The lock orders the check for a cut line, and the renaming. A line is one appending write, so it is whole
// even if a stopped holder makes the wait run out.
void lock(const File& file) {
  for (int tries = 0; tries < kLockTries; ++tries) {
    if (system_call(SYS_flock, file.descriptor(), LOCK_EX | LOCK_NB) != -EWOULDBLOCK) return;
    system_call(SYS_nanosleep, &kLockPause, nullptr);
  }
}

SECHEAP_NOINLINE void rotate(const File& folder, const char* name, const struct stat& full) {
  struct stat named = {};
  if (describe(folder, name, named) != 0 || named.st_ino != full.st_ino) return;
  Text<kPathCapacity + kOlderLogSuffix.size()> older;
  older << name << kOlderLogSuffix;
  system_call(SYS_renameat, folder.descriptor(), name, folder.descriptor(), older.c_str());
}

// False if the log cannot be opened safely. Otherwise it is what use(folder, name, file, status) returns.
template <class Use>
bool with_log(Log log, int flags, Use use) {
  char path[kPathCapacity];
  TextWriter out(path, sizeof path);
  write_log_path(out, log);
  const bool is_privileged = log == Log::kMachine || effective_user() == 0 || getauxval(AT_SECURE) != 0;
  const bool is_standard_error =
      out.view() == "/dev/stderr" || out.view() == "/dev/fd/2" || out.view() == "/proc/self/fd/2";
  if (out.size() == 0 || (is_standard_error && !has_first_standard_error())) return false;
  char* name = path;
  const File folder = open_folder_of(name, is_privileged);
  if (!folder.is_open()) return false;
  const File file(folder, name, flags | O_RDWR | O_NONBLOCK | (is_privileged ? O_NOFOLLOW : 0));
  struct stat status = {};
  if (!file.is_open() || describe(file, "", status) != 0) return false;
  return (!is_privileged || (is_trusted(status) && status.st_nlink <= 1)) && use(folder, name, file, status);
}

bool append(const File& folder, const char* name, const File& file, struct stat& status,
            std::string_view line, uint64_t& end) {
  end = 0;
  if (!S_ISREG(status.st_mode)) return write_all(file.descriptor(), line);

  lock(file);
  describe(file, "", status);
  char last = '\n';
  if (status.st_size > 0) system_call(SYS_pread64, file.descriptor(), &last, 1, status.st_size - 1);
  const bool written =
      (last == '\n' || write_all(file.descriptor(), "\n")) && write_all(file.descriptor(), line);
  end = static_cast<uint64_t>(status.st_size) + (last == '\n' ? 0 : 1) + line.size();
  if (written && end >= kMaxLogBytes) rotate(folder, name, status);
  // Closing would not release the lock if another thread has forked meanwhile.
  system_call(SYS_flock, file.descriptor(), LOCK_UN);
  return written;
}

}  // namespace

bool write_all(long descriptor, std::string_view text, long offset) {
  const uint64_t raised_by_write = signal_bit(SIGPIPE) | signal_bit(SIGXFSZ);
  uint64_t old_mask = 0;
  uint64_t pending = 0;
  const bool blocked =
      system_call(SYS_rt_sigprocmask, SIG_BLOCK, &raised_by_write, &old_mask, sizeof old_mask) == 0;
  if ((old_mask & raised_by_write) != 0) system_call(SYS_rt_sigpending, &pending, sizeof pending);

  long result = 0;
  while (!text.empty()) {
    result = offset < 0 ? system_call(SYS_write, descriptor, text.data(), text.size())
                        : system_call(SYS_pwrite64, descriptor, text.data(), text.size(), offset);
    if (result == -EINTR) continue;
    if (result <= 0) break;
    text.remove_prefix(static_cast<size_t>(result));
    if (offset >= 0) offset += result;
  }

  if (result == -EPIPE || result == -EFBIG) {
    const uint64_t ours = signal_bit(result == -EPIPE ? SIGPIPE : SIGXFSZ) & ~pending;
    const timespec no_wait = {};
    system_call(SYS_rt_sigtimedwait, &ours, nullptr, &no_wait, sizeof ours);
  }
  if (blocked) restore_signal_mask(old_mask);
  return text.empty();
}

void note_standard_error() {
  const FileIdentity found = identify_standard_error();
  if (found.error == 0 || found.error == -EBADF) first_standard_error = found;
}

bool has_first_standard_error() {
  if (!first_standard_error) return true;
  const FileIdentity& first = *first_standard_error;
  const FileIdentity now = identify_standard_error();
  // The last answer holds in a sandbox that lets no file be opened.
  if (now.error != 0 && now.error != -EBADF) return was_same_file && !may_open_for_writing();
  return was_same_file = first.error == 0 && now.error == 0 && now.device == first.device &&
                         now.inode == first.inode &&
                         (now.birth == first.birth || now.birth == 0 || first.birth == 0);
}

void write_error(std::string_view text) {
  if (has_first_standard_error()) write_all(2, text);
}

bool send_to_syslog(std::string_view socket_path, Action action, std::string_view line) {
  sockaddr_un address = {.sun_family = AF_UNIX, .sun_path = {}};
  TextWriter(address.sun_path, sizeof address.sun_path) << socket_path;
  Text<32> head;
  (head << '<').decimal(LOG_USER | (is_error(action) ? LOG_ERR : LOG_WARNING));
  (head << ">secheap[").decimal(process_id()) << "]: ";
  char end_of_message = '\0';  // Only a stream needs it.
  iovec parts[] = {{const_cast<char*>(head.c_str()), head.size()},
                   {const_cast<char*>(line.data()), line.size()},
                   {&end_of_message, 1}};

  for (const int type : {SOCK_DGRAM, SOCK_STREAM}) {
    const File socket(system_call(SYS_socket, AF_UNIX, type | SOCK_CLOEXEC, 0));
    if (!socket.is_open()) return false;
    // A burst may wait for room in the queue, but a stopped daemon must not stop the program.
    const timeval timeout = {.tv_sec = 0, .tv_usec = 200000};
    if (system_call(SYS_setsockopt, socket.descriptor(), SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout) !=
        0)
      return false;
    const long connected = system_call(SYS_connect, socket.descriptor(), &address, sizeof address);
    if (connected == -EPROTOTYPE) continue;
    if (connected != 0) return connected == -ENOENT || connected == -ECONNREFUSED;
    const msghdr message = {.msg_iov = parts, .msg_iovlen = type == SOCK_STREAM ? 3U : 2U};
    return system_call(SYS_sendmsg, socket.descriptor(), &message, MSG_NOSIGNAL) > 0;
  }
  return false;
}

void send_to_system_log(Action action, std::string_view line) {
  static constinit std::atomic<bool> has_warned{false};
  if (send_to_syslog("/dev/log", action, line) || has_warned.exchange(true)) return;
  write_error("secheap: warning: an event did not reach syslog, which is stalled or outside this sandbox\n");
}

void find_logs(std::string_view chosen) {
  note_host_name();
  find_user_log();
  TextWriter out(chosen_log, sizeof chosen_log);
  if (chosen.empty()) return;
  if (chosen.front() != '/') {
    char folder[kPathCapacity] = {};
    const long size = system_call(SYS_getcwd, folder, sizeof folder);
    if (size <= 0) return;
    out << std::string_view(folder, static_cast<size_t>(size - 1)) << '/';
  }
  if ((out << chosen).truncated()) out.clear();
}

void write_log_path(TextWriter& out, Log log) {
  if (log == Log::kChosen) {
    out << chosen_log;
  } else if (log == Log::kUser) {
    out << user_log;
  } else if (effective_user() == 0) {
    out << "/var/log/secheap/events.jsonl";
  } else if (getauxval(AT_SECURE) == 0) {
    (out << "/var/tmp/secheap-").decimal(effective_user()) << "/events.jsonl";
  }
}

bool append_to_log(Log log, std::string_view line, uint64_t& end) {
  return with_log(log, O_APPEND | O_CREAT,
                  [&](const File& folder, const char* name, const File& file, struct stat& status) {
                    return append(folder, name, file, status, line, end);
                  });
}

bool amend_log(Log log, uint64_t end, std::string_view before, std::string_view after) {
  const auto offset = static_cast<long>(end - before.size());
  return with_log(
      log, 0,
      [&](const File& /*folder*/, const char* /*name*/, const File& file, const struct stat& /*status*/) {
        char found[kLongestAmendment];
        const long size = system_call(SYS_pread64, file.descriptor(), found, before.size(), offset);
        return size > 0 && std::string_view(found, static_cast<size_t>(size)) == before &&
               write_all(file.descriptor(), after, offset);
      });
}

}  // namespace secheap::os
