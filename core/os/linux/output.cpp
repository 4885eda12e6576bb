#include "os/linux/output.h"

#include <sys/socket.h>
#include <sys/syslog.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/un.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <initializer_list>
#include <optional>

#include "os/identity.h"
#include "os/linux/file.h"
#include "os/linux/sandbox.h"
#include "os/linux/system.h"

namespace secheap::os {
namespace {

constexpr uint64_t bit_of(int signal) { return uint64_t{1} << (signal - 1); }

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

}  // namespace

bool write_all(long descriptor, std::string_view text, long offset) {
  const uint64_t raised_by_write = bit_of(SIGPIPE) | bit_of(SIGXFSZ);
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
    const uint64_t ours = bit_of(result == -EPIPE ? SIGPIPE : SIGXFSZ) & ~pending;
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
  (head << '<').decimal(LOG_USER | (action == Action::kBlocked ? LOG_ERR : LOG_WARNING));
  (head << ">secheap[").decimal(process_id()) << "]: ";
  char end_of_message = '\0';  // Only a stream needs it.
  iovec parts[] = {{const_cast<char*>(head.c_str()), head.size()},
                   {const_cast<char*>(line.data()), line.size()},
                   {&end_of_message, 1}};

  for (const int type : {SOCK_DGRAM, SOCK_STREAM}) {
    const File socket(system_call(SYS_socket, AF_UNIX, type | SOCK_CLOEXEC, 0));
    if (!socket.is_open()) return false;
    // A burst may wait for room in the queue, but a stopped daemon must not stop the program.
    const timeval patience = {.tv_sec = 0, .tv_usec = 200000};
    if (system_call(SYS_setsockopt, socket.descriptor(), SOL_SOCKET, SO_SNDTIMEO, &patience,
                    sizeof patience) != 0)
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

}  // namespace secheap::os
