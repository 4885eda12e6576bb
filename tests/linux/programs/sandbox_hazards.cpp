// Programs that filter their system calls, and kill for any that they did not expect.
#include <gnu/libc-version.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <string_view>
#include <utility>
#include <vector>

#include "hazard.h"

namespace secheap::test {
namespace {

class Filter {
 public:
  // The call is allowed with that argument alone, and otherwise gets the verdict.
  void restrict(uint32_t call, size_t argument, uint32_t value, uint32_t verdict) {
    steps_.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 4));
    steps_.push_back(BPF_STMT(BPF_LD | BPF_W | BPF_ABS,
                              static_cast<uint32_t>(offsetof(seccomp_data, args) + 8 * argument)));
    steps_.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, 1));
    answer(SECCOMP_RET_ALLOW);
    answer(verdict);
  }

  void decide(std::initializer_list<uint32_t> calls, uint32_t verdict) {
    for (const uint32_t call : calls) {
      steps_.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1));
      answer(verdict);
    }
  }

  void install(uint32_t otherwise, std::string_view way) {
    answer(otherwise);
    const sock_fprog program{static_cast<uint16_t>(steps_.size()), steps_.data()};
    need(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0, "no new privileges");
    long result = SYS_seccomp;
    if (way == "prctl") {
      result = prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
    } else if (way == "seccomp") {
      result = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &program);
    } else {
      asm volatile("syscall"
                   : "+a"(result)
                   : "D"(SECCOMP_SET_MODE_FILTER), "S"(0), "d"(&program)
                   : "rcx", "r11", "memory");
    }
    need(result == 0, "seccomp");
  }

 private:
  void answer(uint32_t verdict) { steps_.push_back(BPF_STMT(BPF_RET | BPF_K, verdict)); }

  std::vector<sock_filter> steps_{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr))};
};

Filter filter_of_arguments(std::string_view refusal) {
  const uint32_t verdict = refusal == "kill"   ? SECCOMP_RET_KILL_PROCESS
                           : refusal == "trap" ? SECCOMP_RET_TRAP
                                               : SECCOMP_RET_ERRNO | EINVAL;
  Filter filter;
  filter.restrict(SYS_madvise, 2, MADV_DONTNEED, verdict);
  filter.restrict(SYS_mremap, 3, MREMAP_MAYMOVE, verdict);
  return filter;
}

// prctl|seccomp kill|trap|refuse [misuse]: only what glibc's malloc and fork need is allowed.
void sandbox(char** words) {
  Filter filter = filter_of_arguments(words[1]);
  filter.decide({SYS_write, SYS_brk, SYS_mmap, SYS_munmap, SYS_mprotect, SYS_futex, SYS_exit_group,
                 SYS_rt_sigreturn, SYS_clone, SYS_wait4, SYS_set_robust_list},
                SECCOMP_RET_ALLOW);
  // Newer versions block signals around fork.
  if (strverscmp(gnu_get_libc_version(), "2.41") >= 0) filter.decide({SYS_rt_sigprocmask}, SECCOMP_RET_ALLOW);
  static char* const early = strdup("early");
  churn(100);
  filter.install(SECCOMP_RET_KILL_PROCESS, words[0]);
  churn(1500);
  in_child([] {
    need(early[0] == 'e', "the child has its parent's blocks");
    early[0] = 'c';
    churn(200);
    in_child([] { need(std::exchange(early[0], 'g') == 'c', "the grandchild has its parent's blocks"); });
    need(early[0] == 'c', "the grandchild's writes are its own");
    std::free(early);
  });
  need(early[0] == 'e', "the child's writes are its own");
  if (words[2] == nullptr) return;
  void* volatile block = std::malloc(40);
  std::free(block);
  std::free(block);
}

// For strict, whose child cannot map the heap a second time here. The child reads a block that was freed.
void read_freed_in_sandboxed_child(char** /*words*/) {
  static char* volatile freed = strdup("freed");
  std::free(freed);
  filter_of_arguments("kill").install(SECCOMP_RET_ALLOW, "prctl");
  in_child([] { _exit(freed[0]); });
}

// The filter goes in by a bare instruction, which no library sees.
void sandbox_unseen(char** /*words*/) {
  Filter filter = filter_of_arguments("kill");
  filter.decide({SYS_shmget, SYS_shmat, SYS_shmctl, SYS_socket}, SECCOMP_RET_KILL_PROCESS);
  churn(100);
  filter.install(SECCOMP_RET_ALLOW, "instruction");
  churn(1500);
  in_child([] { churn(200); });
}

// COMMAND...: as a service manager does, which allows neither @ipc nor sockets.
void start_in_sandbox(char** words) {
  Filter filter;
  filter.decide({SYS_shmget, SYS_shmat, SYS_shmctl, SYS_socket, SYS_prctl, SYS_mincore, SYS_membarrier},
                SECCOMP_RET_KILL_PROCESS);
  filter.install(SECCOMP_RET_ALLOW, "seccomp");
  execv(words[0], words);
  need(false, "exec");
}

// NUMBER... -- COMMAND...: the command inherits a filter that kills for every other call.
void start_with_only(char** words) {
  Filter filter;
  for (; std::string_view(*words) != "--"; ++words)
    filter.decide({static_cast<uint32_t>(std::strtoul(*words, nullptr, 10))}, SECCOMP_RET_ALLOW);
  filter.install(SECCOMP_RET_KILL_PROCESS, "seccomp");
  execv(words[1], words + 1);
  need(false, "exec");
}

// [setuid | chroot FOLDER | filter]: confines itself, and frees a block twice between two waits for input.
void serve(char** words) {
  const std::string_view step = words[0] != nullptr ? words[0] : "";
  if (step == "setuid") need(setgid(65534) == 0 && setuid(65534) == 0, "setuid");
  if (step == "chroot") need(chroot(words[1]) == 0, "chroot");
  if (step == "filter") {
    Filter filter;
    filter.decide({SYS_openat}, SECCOMP_RET_KILL_PROCESS);
    filter.install(SECCOMP_RET_ALLOW, "prctl");
  }
  const auto wait_for_input = [] {
    char byte = 0;
    need(write(STDOUT_FILENO, "waiting\n", 8) == 8 && read(STDIN_FILENO, &byte, 1) == 1, "input");
  };
  wait_for_input();
  void* volatile block = std::malloc(40);
  std::free(block);
  std::free(block);
  wait_for_input();
}

void churn_and_fork(char** /*words*/) {
  churn(1500);
  in_child([] { churn(200); });
}

}  // namespace

Hazards sandbox_hazards() {
  static constexpr Hazard kAll[] = {{"sandbox", sandbox},
                                    {"read-freed-in-sandboxed-child", read_freed_in_sandboxed_child},
                                    {"sandbox-unseen", sandbox_unseen},
                                    {"start-in-sandbox", start_in_sandbox},
                                    {"start-with-only", start_with_only},
                                    {"serve", serve},
                                    {"churn", churn_and_fork}};
  return kAll;
}

}  // namespace secheap::test
