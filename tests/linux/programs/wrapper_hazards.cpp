// Programs that give bad pointers to the functions that SecHeap wraps, or that take descriptor 2 for their
// data.
#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/select.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <thread>

#include "hazard.h"

namespace secheap::test {
namespace {

// Converts to a pointer of any type.
struct Address {
  char* value;
  template <class T>
  operator T*() const {
    return reinterpret_cast<T*>(value);
  }
};

void need_fault(long result, const char* what) { need(result == -1 && errno == EFAULT, what); }

void give_to_waits(Address bad) {
  constexpr timespec kNoTime{};
  epoll_event event{};
  int number = 0;
  int pair[2] = {};
  need(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0 && write(pair[1], "x", 1) == 1, "socketpair");
  need_fault(syscall(SYS_rt_sigprocmask, ~0, bad.value, nullptr, 8), "rt_sigprocmask");
  need_fault(sigsuspend(bad), "sigsuspend");
  need_fault(sigtimedwait(bad, nullptr, &kNoTime), "sigtimedwait");
  need_fault(sigwaitinfo(bad, nullptr), "sigwaitinfo");
  need(sigwait(bad, &number) == EFAULT, "sigwait");
  need(signalfd(-1, bad, 0) == -1, "signalfd");
  need_fault(ppoll(nullptr, 0, &kNoTime, bad), "ppoll");
  need_fault(pselect(0, nullptr, nullptr, nullptr, &kNoTime, bad), "pselect");
  need_fault(epoll_pwait(epoll_create1(0), &event, 1, 0, bad), "epoll_pwait");
  need_fault(nanosleep(bad, nullptr), "nanosleep");
  need_fault(recvmsg(pair[0], bad, MSG_WAITALL), "recvmsg");
  need_fault(sendmsg(pair[0], bad, 0), "sendmsg");
  need_fault(readv(pair[0], bad, 1), "readv");
  need_fault(prctl(PR_SET_SECCOMP, 2, bad.value), "prctl");
  need(sigaction(32, bad, nullptr) == -1 && errno == EINVAL, "sigaction");
}

void give_to_starters(Address bad) {
  char name[] = "/bin/true";
  char* words[] = {name, nullptr};
  char* bad_words[] = {bad, nullptr};
  char* none[] = {nullptr};
  const int file = open(name, O_RDONLY);
  pid_t child = 0;
  need_fault(execve(bad, words, none), "execve's path");
  need_fault(execve(name, words, bad), "execve's environment");
  need_fault(execve(name, words, bad_words), "execve's variable");
  need_fault(execveat(AT_FDCWD, bad, words, none, 0), "execveat's path");
  need_fault(execveat(file, "", bad, none, AT_EMPTY_PATH), "execveat's words");
  need_fault(fexecve(file, bad_words, none), "fexecve");
  need_fault(syscall(SYS_execve, name, words, bad.value), "syscall");
  need(posix_spawn(&child, bad, nullptr, nullptr, words, none) == EFAULT, "posix_spawn's path");
  need(posix_spawn(&child, name, nullptr, nullptr, words, bad) == EFAULT, "posix_spawn's environment");
}

void give_bad_pointers(char** /*words*/) {
  std::thread([] { pause(); }).detach();
  char* pages =
      static_cast<char*>(mmap(nullptr, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  char* closed = pages + 4096;
  need(mprotect(closed, 4096, PROT_NONE) == 0, "mprotect");
  // Of a set of signals, only the first word counts.
  need(sigprocmask(SIG_BLOCK, Address{closed - 8}, nullptr) == 0, "sigprocmask");
  std::memset(pages, 'x', 4096);
  for (char* bad : {closed, closed - 4, reinterpret_cast<char*>(8)}) {
    give_to_waits({bad});
    give_to_starters({bad});
  }
}

// FILE close|dup2|child|remove|keep [REMOVED]: the file gets descriptor 2, and then a block is freed twice.
void reuse_standard_error(char** words) {
  const std::string_view way = words[1];
  if (way == "remove") need(unlink(words[2]) == 0 && usleep(20'000) == 0, "unlink");
  if (way != "dup2" && way != "keep") close(2);
  const int file = open(words[0], O_WRONLY | O_CREAT, 0600);
  need(way == "keep" || dup2(file, 2) == 2, "descriptor 2");
  const auto misuse = [] {
    void* volatile block = std::malloc(40);
    std::free(block);
    std::free(block);
  };
  way == "child" ? in_child(misuse) : misuse();
}

}  // namespace

Hazards wrapper_hazards() {
  static constexpr Hazard kAll[] = {{"bad-pointers", give_bad_pointers},
                                    {"reuse-stderr", reuse_standard_error}};
  return kAll;
}

}  // namespace secheap::test
