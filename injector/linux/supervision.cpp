// A `secheap run` that waits: it starts the program as its child, and stands in for it towards its own
// parent.
#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <system_error>
#include <tuple>
#include <utility>

#include "command.h"
#include "common/platform.h"
#include "common/supervisor.h"
#include "common/terminal.h"
#include "os/linux/file.h"

namespace secheap {
namespace {

sigset_t only_signal(int number) {
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, number);
  return set;
}

// Takes a blocked signal's default action, which stops or ends this process.
void suffer(int number) {
  const sigset_t set = only_signal(number);
  std::ignore = signal(number, SIG_DFL);
  std::ignore = raise(number);
  sigprocmask(SIG_UNBLOCK, &set, nullptr);
  sigprocmask(SIG_BLOCK, &set, nullptr);
}

// Otherwise a pipe would not end when the program closes it, and a lock would not be released.
void release_descriptors(bool keeps_standard_error) {
  closefrom(STDERR_FILENO + 1);
  for (int stream = 0; stream <= (keeps_standard_error ? STDOUT_FILENO : STDERR_FILENO); ++stream) {
    close(stream);
    open("/dev/null", O_RDWR);
  }
}

// A signal to the whole process group, such as Ctrl-C, has reached the program already, and must not be
// passed on. Nothing in a signal tells whom it was sent to. So this second child waits in the group with
// every signal blocked, and says which it has got too. The kernel signals a group's newest member first.
class GroupWitness {
 public:
  GroupWitness() {
    int ends[2] = {};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) return;
    socket_ = ends[0];
    pid_ = fork();
    if (pid_ == 0) serve(ends[1]);
    close(ends[1]);
  }
  ~GroupWitness() {
    close(socket_);
    if (pid_ > 0 && kill(pid_, SIGKILL) == 0) waitpid(pid_, nullptr, 0);
  }
  GroupWitness(const GroupWitness&) = delete;
  GroupWitness& operator=(const GroupWitness&) = delete;

  [[nodiscard]] bool has_got(int number) const {
    // A witness that has been stopped answers late, or never.
    char byte = 0;
    while (recv(socket_, &byte, 1, MSG_DONTWAIT) == 1) {
    }
    byte = static_cast<char>(number);
    pollfd answer{.fd = socket_, .events = POLLIN};
    return send(socket_, &byte, 1, MSG_NOSIGNAL | MSG_DONTWAIT) == 1 &&
           poll(&answer, 1, kAnswerMilliseconds) == 1 && read(socket_, &byte, 1) == 1 && byte == 1;
  }

 private:
  static constexpr int kAnswerMilliseconds = 2000;

  [[noreturn]] void serve(int socket) const {
    close(socket_);
    // A signal to all processes named secheap is for the program.
    prctl(PR_SET_NAME, "signal-witness");
    constexpr timespec kNoWait{};
    for (char number = 0; read(socket, &number, 1) == 1;) {
      const sigset_t set = only_signal(number);
      const char has_got = sigtimedwait(&set, nullptr, &kNoWait) == number ? 1 : 0;
      send(socket, &has_got, 1, MSG_NOSIGNAL);
    }
    _exit(0);
  }

  int socket_ = -1;
  pid_t pid_ = -1;
};

// Returns the status of the program's end.
int pass_signals_on(pid_t program, const sigset_t& all, const GroupWitness& witness) {
  int stop_signal = 0;
  for (;;) {
    siginfo_t info{};
    const int number = sigwaitinfo(&all, &info);
    const bool is_own = number == SIGCHLD ? info.si_code > 0 : info.si_code <= 0 && info.si_pid == getpid();
    if (number > 0 && !is_own && (!witness.has_got(number) || getpgid(program) != getpgrp())) {
      // The program may signal its parent, as a server does to say that it is ready.
      const pid_t target = info.si_code <= 0 && info.si_pid == program ? getppid() : program;
      if (target > 0)
        info.si_code == SI_QUEUE ? sigqueue(target, number, info.si_value) : kill(target, number);
    }
    if (number == SIGTSTP || number == SIGTTIN || number == SIGTTOU) stop_signal = number;

    for (int status = 0;
         waitpid(program, &status, WNOHANG | (stop_signal != 0 ? WUNTRACED : 0)) == program;) {
      if (!WIFSTOPPED(status)) return status;
      // A shell waits for this process to stop. It does not when the program alone is stopped, since nobody
      // would continue it.
      suffer(std::exchange(stop_signal, 0));
    }
  }
}

[[noreturn]] void become_program(const std::vector<std::string>& program, const Options& options) {
  try {
    _exit(run_protected(program, options));
  } catch (const std::exception& error) {
    complain(error.what());
    const auto* failure = dynamic_cast<const Failure*>(&error);
    _exit(failure != nullptr ? failure->exit_code() : kExitOwnFailure);
  }
}

}  // namespace

// A descendant may run as another user, so anyone may open the file. But its folder cannot be listed.
NamedMemory make_named_memory(const std::string& secret, size_t size) {
  int error = 0;
  for (const std::string& base :
       {std::string("/tmp"), std::string("/dev/shm"), environment_variable("TMPDIR").value_or("")}) {
    std::string folder = base + "/secheap-run-XXXXXX";
    if (!base.starts_with('/') || base.find_first_of(",;") != std::string::npos) continue;
    if (mkdtemp(folder.data()) == nullptr) {
      error = errno;
      continue;
    }
    const std::string name = (fs::path(folder) / secret).string();
    const auto remove = [folder, name](void* /*start*/) {
      unlink(name.c_str());
      rmdir(folder.c_str());
    };
    const os::File file(open(name.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
    const auto descriptor = static_cast<int>(file.descriptor());
    // On a full disk, a write to a hole would kill the program.
    error = file.is_open() ? posix_fallocate(descriptor, 0, static_cast<off_t>(size)) : errno;
    if (error == 0) {
      void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
      if (start != MAP_FAILED && fchmod(descriptor, 0666) == 0 && chmod(folder.c_str(), 0711) == 0)
        return {name, {start, remove}};
      error = errno;
    }
    remove(nullptr);
  }
  throw std::system_error(error, std::generic_category(), "cannot make a file in /tmp, /dev/shm or $TMPDIR");
}

int run_supervised(const std::vector<std::string>& program, const Options& options, Supervisor& supervisor) {
  sigset_t all;
  sigset_t given_mask;
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, &given_mask);
  // While it is ignored, there is no status to wait for.
  const sighandler_t given_handler = signal(SIGCHLD, SIG_DFL);
  const pid_t parent = getpid();
  const pid_t child = setenv(kSupervisorsVariable, supervisor.names().c_str(), 1) == 0 ? fork() : -1;
  if (child < 0) throw std::system_error(errno, std::generic_category(), "cannot start '" + program[0] + "'");
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(kExitOwnFailure);
    std::ignore = signal(SIGCHLD, given_handler);
    sigprocmask(SIG_SETMASK, &given_mask, nullptr);
    become_program(program, options);
  }

  release_descriptors(supervisor.prints_reports());
  int status = 0;
  {
    const GroupWitness witness;
    supervisor.start();
    status = pass_signals_on(child, all, witness);
  }
  if (const std::optional<int> code = supervisor.finish()) return *code;
  if (WIFEXITED(status)) return WEXITSTATUS(status);
  // A dump of this process could replace the program's.
  prctl(PR_SET_DUMPABLE, 0);
  suffer(WTERMSIG(status));
  return 128 + WTERMSIG(status);  // The first process of a container is immune.
}

}  // namespace secheap
