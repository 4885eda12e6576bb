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

#include "os/identity.h"
#include "os/linux/file.h"
#include "os/linux/system.h"

namespace secheap::os {
namespace {

constexpr uint64_t bit_of(int signal) { return uint64_t{1} << (signal - 1); }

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

void write_error(std::string_view text) { write_all(2, text); }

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
