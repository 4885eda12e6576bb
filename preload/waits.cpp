// The waits that the kernel never restarts after a handled signal. See preload/waits.h.
#include "preload/waits.h"

#include <aio.h>
#include <poll.h>
#include <semaphore.h>
#include <sys/epoll.h>
#include <sys/msg.h>
#include <sys/select.h>
#include <sys/sem.h>
#include <sys/signalfd.h>
#include <termios.h>
#include <threads.h>
#include <unistd.h>

#include "preload/next.h"

extern "C" {
int __poll_chk(pollfd* files, nfds_t count, int timeout, size_t capacity);
int __ppoll_chk(pollfd* files, nfds_t count, const timespec* timeout, const sigset_t* mask, size_t capacity);
}

namespace secheap::preload {
namespace {

// The sleeps learn from the kernel what is left.
int sleep_on(clockid_t clock, int flags, const timespec* time, timespec* left) {
  timespec own_left{};
  const timespec* wanted = time;
  int error = 0;
  const int saved_errno = errno;
  resuming([&](Remainder& /*remainder*/) {
    error = SECHEAP_NEXT(clock_nanosleep)(clock, flags, wanted, left != nullptr ? left : &own_left);
    if ((flags & TIMER_ABSTIME) == 0) wanted = left != nullptr ? left : &own_left;
    errno = error;
    return error == 0 ? 0 : -1;
  });
  errno = saved_errno;
  return error;
}

int sleep_for(const timespec* time, timespec* left) {
  const int error = sleep_on(CLOCK_REALTIME, 0, time, left);
  if (error != 0) errno = error;
  return error == 0 ? 0 : -1;
}

}  // namespace

#define SECHEAP_WAIT(Result, name, parameters, ...)                                                     \
  SECHEAP_EXPORT Result name parameters {                                                               \
    return resuming([&]([[maybe_unused]] Remainder& left) { return SECHEAP_NEXT(name)(__VA_ARGS__); }); \
  }

// The kernel itself counts down the timeout of select.
// clang-format off
SECHEAP_WAIT(int, pause, ())
SECHEAP_WAIT(int, sigsuspend, (const sigset_t* mask), ProgramsSignals(mask))
SECHEAP_WAIT(int, sigwaitinfo, (const sigset_t* set, siginfo_t* info), ProgramsSignals(set), info)
SECHEAP_WAIT(int, sigtimedwait, (const sigset_t* set, siginfo_t* info, const timespec* time), ProgramsSignals(set), info, left.of(time))
SECHEAP_WAIT(int, poll, (pollfd* files, nfds_t n, int time), files, n, left.of(time))
SECHEAP_WAIT(int, __poll_chk, (pollfd* files, nfds_t n, int time, size_t room), files, n, left.of(time), room)
SECHEAP_WAIT(int, ppoll, (pollfd* files, nfds_t n, const timespec* time, const sigset_t* mask), files, n, left.of(time), ProgramsSignals(mask))
SECHEAP_WAIT(int, __ppoll_chk, (pollfd* files, nfds_t n, const timespec* time, const sigset_t* mask, size_t room), files, n, left.of(time), ProgramsSignals(mask), room)
SECHEAP_WAIT(int, select, (int n, fd_set* in, fd_set* out, fd_set* other, timeval* time), n, in, out, other, time)
SECHEAP_WAIT(int, pselect, (int n, fd_set* in, fd_set* out, fd_set* other, const timespec* time, const sigset_t* mask), n, in, out, other, left.of(time), ProgramsSignals(mask))
SECHEAP_WAIT(int, epoll_wait, (int file, epoll_event* events, int n, int time), file, events, n, left.of(time))
SECHEAP_WAIT(int, epoll_pwait, (int file, epoll_event* events, int n, int time, const sigset_t* mask), file, events, n, left.of(time), ProgramsSignals(mask))
SECHEAP_WAIT(int, epoll_pwait2, (int file, epoll_event* events, int n, const timespec* time, const sigset_t* mask), file, events, n, left.of(time), ProgramsSignals(mask))
SECHEAP_WAIT(int, sem_timedwait, (sem_t* semaphore, const timespec* end), semaphore, end)
SECHEAP_WAIT(int, sem_clockwait, (sem_t* semaphore, clockid_t clock, const timespec* end), semaphore, clock, end)
SECHEAP_WAIT(ssize_t, msgrcv, (int queue, void* message, size_t size, long type, int flags), queue, message, size, type, flags)
SECHEAP_WAIT(int, msgsnd, (int queue, const void* message, size_t size, int flags), queue, message, size, flags)
SECHEAP_WAIT(int, semop, (int set, sembuf* steps, size_t n) noexcept, set, steps, n)
SECHEAP_WAIT(int, semtimedop, (int set, sembuf* steps, size_t n, const timespec* time) noexcept, set, steps, n, left.of(time))
SECHEAP_WAIT(int, aio_suspend, (const aiocb* const* requests, int n, const timespec* time), requests, n, left.of(time))
SECHEAP_WAIT(int, aio_suspend64, (const aiocb64* const* requests, int n, const timespec* time), requests, n, left.of(time))
SECHEAP_WAIT(int, tcdrain, (int file), file)
// clang-format on

SECHEAP_EXPORT int sigwait(const sigset_t* set, int* number) {
  return SECHEAP_NEXT(sigwait)(ProgramsSignals(set), number);
}

SECHEAP_EXPORT int signalfd(int file, const sigset_t* set, int flags) noexcept {
  return SECHEAP_NEXT(signalfd)(file, ProgramsSignals(set), flags);
}

SECHEAP_EXPORT int clock_nanosleep(clockid_t clock, int flags, const timespec* time, timespec* left) {
  return may_be_paused() ? sleep_on(clock, flags, time, left)
                         : SECHEAP_NEXT(clock_nanosleep)(clock, flags, time, left);
}

SECHEAP_EXPORT int nanosleep(const timespec* time, timespec* left) {
  return may_be_paused() ? sleep_for(time, left) : SECHEAP_NEXT(nanosleep)(time, left);
}

SECHEAP_EXPORT int thrd_sleep(const timespec* time, timespec* left) {
  if (!may_be_paused()) return SECHEAP_NEXT(thrd_sleep)(time, left);
  const int error = sleep_on(CLOCK_REALTIME, 0, time, left);
  return error == 0 ? 0 : error == EINTR ? -1 : -2;
}

SECHEAP_EXPORT int usleep(useconds_t microseconds) {
  const timespec time{microseconds / 1'000'000, microseconds % 1'000'000 * 1000L};
  return may_be_paused() ? sleep_for(&time, nullptr) : SECHEAP_NEXT(usleep)(microseconds);
}

SECHEAP_EXPORT unsigned sleep(unsigned seconds) {
  if (!may_be_paused()) return SECHEAP_NEXT(sleep)(seconds);
  timespec time{seconds, 0};
  return sleep_for(&time, &time) == 0 ? 0 : static_cast<unsigned>(time.tv_sec);
}

}  // namespace secheap::preload
