// Reads and writes, as a pause may cut them short: see preload/waits.h. The kernel restarts most by itself.
// It does not where a socket has a timeout, or where some of the bytes have moved.
#include <fcntl.h>
#include <poll.h>
#include <sys/random.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/uio.h>
#include <unistd.h>

#include <span>

#include "os/linux/syscall.h"
#include "preload/next.h"
#include "preload/waits.h"

extern "C" [[noreturn]] void __chk_fail();

namespace secheap::preload {
namespace {

struct Transfer {
  int file;
  short event;  // POLLIN or POLLOUT.
  // Whether the call waits for all of its bytes. Asked only once it has been cut short.
  bool (*is_whole)(int file, int flags);
  int flags = 0;
};

bool always(int /*file*/, int /*flags*/) { return true; }
bool never(int /*file*/, int /*flags*/) { return false; }

bool waits_for_all(int file, int flags) {
  int type = 0;
  socklen_t size = sizeof type;
  return (flags & (MSG_WAITALL | MSG_PEEK)) == MSG_WAITALL &&
         os::system_call(SYS_getsockopt, file, SOL_SOCKET, SO_TYPE, &type, &size) == 0 && type == SOCK_STREAM;
}

// /dev/zero and /dev/urandom.
bool is_endless(int file, int /*flags*/) {
  struct stat status = {};
  return os::system_call(SYS_newfstatat, file, "", &status, AT_EMPTY_PATH) == 0 && S_ISCHR(status.st_mode) &&
         major(status.st_rdev) == 1;
}

// A new call would start the socket's timeout anew, and with frequent pauses it would never end. False, with
// `errno` set, if the wait is over.
bool waits_out_timeout(const Transfer& transfer, Remainder& remainder) {
  timeval limit{};
  socklen_t size = sizeof limit;
  os::system_call(SYS_getsockopt, transfer.file, SOL_SOCKET,
                  transfer.event == POLLIN ? SO_RCVTIMEO : SO_SNDTIMEO, &limit, &size);
  if (limit.tv_sec == 0 && limit.tv_usec == 0) return true;
  remainder.update();
  const timespec timeout{limit.tv_sec, limit.tv_usec * 1000};
  pollfd wanted{transfer.file, transfer.event, 0};
  const int ready = ppoll(&wanted, 1, remainder.of(&timeout), nullptr);
  if (ready == 0) errno = EAGAIN;
  return ready > 0;
}

// move(done) makes the call for the bytes from `done` on, and returns zero if there are none.
template <class Move>
SECHEAP_NOINLINE ssize_t carry_through(const Transfer& transfer, Move move) {
  const int saved_errno = errno;
  Remainder remainder;
  for (size_t done = 0;;) {
    bool is_cut = false;
    const ssize_t result = watch_call([&] { return move(done); }, is_cut);
    const bool goes_on = result == -1 ? is_cut && waits_out_timeout(transfer, remainder)
                                      : result > 0 && (is_cut || done != 0) &&
                                            transfer.is_whole(transfer.file, transfer.flags);
    if (result > 0) done += static_cast<size_t>(result);
    if (!goes_on && done == 0) return result;
    errno = saved_errno;
    if (!goes_on) return static_cast<ssize_t>(done);
  }
}

template <class Byte, class Move>
SECHEAP_INLINE ssize_t move_bytes(const Transfer& transfer, Byte* bytes, size_t size, Move move) {
  if (!may_be_paused()) return move(bytes, size);
  return carry_through(transfer, [&](size_t done) -> ssize_t {
    return done != 0 && done >= size ? 0 : move(pointer_to<Byte>(address_of(bytes) + done), size - done);
  });
}

// What is left after a cut moves piece by piece, through `move_rest`.
template <class Move, class MoveRest>
SECHEAP_INLINE ssize_t move_pieces(const Transfer& transfer, Move move, MoveRest move_rest) {
  if (!may_be_paused()) return move();
  return carry_through(transfer, [&](size_t done) { return done == 0 ? move() : move_rest(done); });
}

template <class Move>
ssize_t move_next_piece(const iovec* pieces, size_t count, size_t done, Move move) {
  for (const iovec& piece : std::span(pieces, count)) {
    if (done < piece.iov_len) return move(static_cast<char*>(piece.iov_base) + done, piece.iov_len - done);
    done -= piece.iov_len;
  }
  return 0;
}

// For a call whose result is no number of bytes.
template <class Call>
SECHEAP_INLINE int await(int file, short event, Call call) {
  return static_cast<int>(move_pieces(
      {file, event, never}, [&]() -> ssize_t { return call(); }, [](size_t) { return ssize_t{0}; }));
}

}  // namespace

SECHEAP_EXPORT ssize_t read(int file, void* bytes, size_t size) {
  return move_bytes({file, POLLIN, is_endless}, bytes, size,
                    [=](void* rest, size_t left) { return SECHEAP_NEXT(read)(file, rest, left); });
}

SECHEAP_EXPORT ssize_t write(int file, const void* bytes, size_t size) {
  return move_bytes({file, POLLOUT, always}, bytes, size,
                    [=](const void* rest, size_t left) { return SECHEAP_NEXT(write)(file, rest, left); });
}

SECHEAP_EXPORT ssize_t recv(int file, void* bytes, size_t size, int flags) {
  return move_bytes({file, POLLIN, waits_for_all, flags}, bytes, size,
                    [=](void* rest, size_t left) { return SECHEAP_NEXT(recv)(file, rest, left, flags); });
}

SECHEAP_EXPORT ssize_t recvfrom(int file, void* bytes, size_t size, int flags, sockaddr* from,
                                socklen_t* length) {
  return move_bytes({file, POLLIN, waits_for_all, flags}, bytes, size, [=](void* rest, size_t left) {
    return SECHEAP_NEXT(recvfrom)(file, rest, left, flags, from, length);
  });
}

SECHEAP_EXPORT ssize_t send(int file, const void* bytes, size_t size, int flags) {
  return move_bytes({file, POLLOUT, always}, bytes, size, [=](const void* rest, size_t left) {
    return SECHEAP_NEXT(send)(file, rest, left, flags);
  });
}

SECHEAP_EXPORT ssize_t sendto(int file, const void* bytes, size_t size, int flags, const sockaddr* to,
                              socklen_t length) {
  return move_bytes({file, POLLOUT, always}, bytes, size, [=](const void* rest, size_t left) {
    return rest == bytes ? SECHEAP_NEXT(sendto)(file, rest, left, flags, to, length)
                         : SECHEAP_NEXT(send)(file, rest, left, flags & ~MSG_FASTOPEN);
  });
}

SECHEAP_EXPORT ssize_t getrandom(void* bytes, size_t size, unsigned flags) {
  return move_bytes({-1, POLLIN, always}, bytes, size,
                    [=](void* rest, size_t left) { return SECHEAP_NEXT(getrandom)(rest, left, flags); });
}

SECHEAP_EXPORT ssize_t __read_chk(int file, void* bytes, size_t size, size_t room) {
  if (size > room) __chk_fail();
  return read(file, bytes, size);
}

SECHEAP_EXPORT ssize_t __recv_chk(int file, void* bytes, size_t size, size_t room, int flags) {
  if (size > room) __chk_fail();
  return recv(file, bytes, size, flags);
}

SECHEAP_EXPORT ssize_t __recvfrom_chk(int file, void* bytes, size_t size, size_t room, int flags,
                                      sockaddr* from, socklen_t* length) {
  if (size > room) __chk_fail();
  return recvfrom(file, bytes, size, flags, from, length);
}

SECHEAP_EXPORT ssize_t readv(int file, const iovec* pieces, int count) {
  return move_pieces(
      {file, POLLIN, is_endless}, [=] { return SECHEAP_NEXT(readv)(file, pieces, count); },
      [=](size_t done) {
        return move_next_piece(pieces, static_cast<size_t>(count), done,
                               [=](char* rest, size_t left) { return SECHEAP_NEXT(read)(file, rest, left); });
      });
}

SECHEAP_EXPORT ssize_t writev(int file, const iovec* pieces, int count) {
  return move_pieces(
      {file, POLLOUT, always}, [=] { return SECHEAP_NEXT(writev)(file, pieces, count); },
      [=](size_t done) {
        return move_next_piece(pieces, static_cast<size_t>(count), done, [=](char* rest, size_t left) {
          return SECHEAP_NEXT(write)(file, rest, left);
        });
      });
}

SECHEAP_EXPORT ssize_t recvmsg(int file, msghdr* message, int flags) {
  // A plain read would drop any descriptors that come with the rest.
  const bool takes_control = may_be_paused() && (flags & MSG_WAITALL) != 0 &&
                             os::is_readable(message, sizeof *message) && message->msg_control != nullptr;
  return move_pieces(
      {file, POLLIN, takes_control ? never : waits_for_all, flags},
      [=] { return SECHEAP_NEXT(recvmsg)(file, message, flags); },
      [=](size_t done) {
        return move_next_piece(message->msg_iov, message->msg_iovlen, done, [=](char* rest, size_t left) {
          return SECHEAP_NEXT(recv)(file, rest, left, flags);
        });
      });
}

SECHEAP_EXPORT ssize_t sendmsg(int file, const msghdr* message, int flags) {
  return move_pieces(
      {file, POLLOUT, always}, [=] { return SECHEAP_NEXT(sendmsg)(file, message, flags); },
      [=](size_t done) {
        return move_next_piece(message->msg_iov, message->msg_iovlen, done, [=](char* rest, size_t left) {
          return SECHEAP_NEXT(send)(file, rest, left, flags & ~MSG_FASTOPEN);
        });
      });
}

// The kernel moves the offset on by itself.
SECHEAP_EXPORT ssize_t sendfile(int to, int from, off_t* offset, size_t size) noexcept {
  return move_bytes<void>({to, POLLOUT, always}, nullptr, size, [=](void* /*rest*/, size_t left) {
    return SECHEAP_NEXT(sendfile)(to, from, offset, left);
  });
}

SECHEAP_EXPORT ssize_t sendfile64(int to, int from, off64_t* offset, size_t size) noexcept {
  return sendfile(to, from, offset, size);
}

SECHEAP_EXPORT int recvmmsg(int file, mmsghdr* messages, unsigned count, int flags, timespec* timeout) {
  return await(file, POLLIN, [=] { return SECHEAP_NEXT(recvmmsg)(file, messages, count, flags, timeout); });
}

SECHEAP_EXPORT int sendmmsg(int file, mmsghdr* messages, unsigned count, int flags) {
  return await(file, POLLOUT, [=] { return SECHEAP_NEXT(sendmmsg)(file, messages, count, flags); });
}

SECHEAP_EXPORT int accept(int file, sockaddr* from, socklen_t* length) {
  return await(file, POLLIN, [=] { return SECHEAP_NEXT(accept)(file, from, length); });
}

SECHEAP_EXPORT int accept4(int file, sockaddr* from, socklen_t* length, int flags) {
  return await(file, POLLIN, [=] { return SECHEAP_NEXT(accept4)(file, from, length, flags); });
}

// The attempt goes on meanwhile, and the next call tells how it has ended.
SECHEAP_EXPORT int connect(int file, const sockaddr* to, socklen_t length) {
  int tries = 0;
  bool has_returned = true;
  const int result = await(file, POLLOUT, [&] {
    const int answer = SECHEAP_NEXT(connect)(file, to, length);
    has_returned = answer == 0 || errno != EINTR;
    return ++tries > 1 && answer != 0 && errno == EISCONN ? 0 : answer;
  });
  if (result != 0 && !has_returned && errno == EAGAIN) errno = EINPROGRESS;
  return result;
}

}  // namespace secheap::preload
