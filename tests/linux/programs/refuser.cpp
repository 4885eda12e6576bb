// Usage: linux_refuser list LIBRARY PROGRAM...
//        linux_refuser CALL:ORDINAL:once|always LIBRARY PROGRAM...
// Runs a program with LIBRARY preloaded, and watches the system calls that the library itself makes. It lists
// them, or makes one fail. CALL is the call's number, and for madvise a thousand times the advice more.
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <set>
#include <string>

namespace {

class Refuser {
 public:
  Refuser(const char* plan, const char* library) : library_(library) {
    lists_ = std::sscanf(plan, "%llu:%ld", &call_, &ordinal_) != 2;
    always_ = std::strstr(plan, "always") != nullptr;
  }

  void at_system_call(pid_t thread) {
    user_regs_struct registers{};
    if (ptrace(PTRACE_GETREGS, thread, nullptr, &registers) != 0) return;
    if (refused_.erase(thread) != 0) {
      registers.rax = static_cast<unsigned long long>(-ENOMEM);
    } else if (registers.rax == static_cast<unsigned long long>(-ENOSYS) && refuses(thread, registers)) {
      refused_.insert(thread);
      registers.orig_rax = ~0ULL;
    } else {
      return;
    }
    ptrace(PTRACE_SETREGS, thread, nullptr, &registers);
  }

 private:
  bool refuses(pid_t thread, const user_regs_struct& registers) {
    if (code_end_ == 0) find_code(thread);
    if (registers.rip < code_start_ || registers.rip >= code_end_) return false;
    const auto call = registers.orig_rax + (registers.orig_rax == SYS_madvise ? 1000 * registers.rdx : 0);
    if (lists_) dprintf(STDOUT_FILENO, "call %llu\n", call);
    if (lists_ || call != call_) return false;
    const long ordinal = seen_++;
    return always_ ? ordinal >= ordinal_ : ordinal == ordinal_;
  }

  void find_code(pid_t thread) {
    std::ifstream maps("/proc/" + std::to_string(thread) + "/maps");
    for (std::string line; std::getline(maps, line);) {
      if (line.ends_with(library_) && line.find(" r-xp ") != std::string::npos)
        std::sscanf(line.c_str(), "%llx-%llx", &code_start_, &code_end_);
    }
  }

  std::string library_;
  unsigned long long call_ = 0;
  long ordinal_ = 0;
  long seen_ = 0;
  bool lists_ = false;
  bool always_ = false;
  unsigned long long code_start_ = 0;
  unsigned long long code_end_ = 0;
  std::set<pid_t> refused_;
};

}  // namespace

int main(int argc, char** argv) {
  if (argc < 4) return 2;
  const pid_t program = fork();
  if (program == 0) {
    setenv("LD_PRELOAD", argv[2], 1);
    ptrace(PTRACE_TRACEME, 0, nullptr, nullptr);
    execv(argv[3], argv + 3);
    _exit(2);
  }
  int status = 0;
  waitpid(program, &status, 0);
  ptrace(PTRACE_SETOPTIONS, program, nullptr,
         PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACECLONE | PTRACE_O_TRACEFORK | PTRACE_O_EXITKILL);
  ptrace(PTRACE_SYSCALL, program, nullptr, 0);

  Refuser refuser(argv[1], argv[2]);
  for (pid_t thread = 0; (thread = waitpid(-1, &status, __WALL)) > 0;) {
    if (!WIFSTOPPED(status)) {
      if (thread == program) return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
      continue;
    }
    const int signal = WSTOPSIG(status);
    if (signal == (SIGTRAP | 0x80)) refuser.at_system_call(thread);
    const bool is_for_tracer = (signal & 0x7F) == SIGTRAP || signal == SIGSTOP;
    ptrace(PTRACE_SYSCALL, thread, nullptr, static_cast<long>(is_for_tracer ? 0 : signal));
  }
  return 2;
}
