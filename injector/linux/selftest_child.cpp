#include <fcntl.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <system_error>

#include "common/platform.h"
#include "selftest/child.h"

namespace secheap::selftest {

void forget_inherited_options() { unsetenv("SECHEAP_OPTIONS"); }

std::string discarded_log() { return "log_path=/dev/null"; }

Ending run_self(const std::vector<std::string>& arguments) {
  std::string program = own_path();
  std::vector<char*> words{program.data()};
  for (const std::string& argument : arguments) words.push_back(const_cast<char*>(argument.c_str()));
  words.push_back(nullptr);

  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) throw std::system_error(errno, std::generic_category(), "pipe");
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
  pid_t pid = 0;
  const int error = posix_spawn(&pid, program.c_str(), &actions, nullptr, words.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);

  std::string errors;
  char buffer[4096];
  for (ssize_t count = 0; (count = TEMP_FAILURE_RETRY(read(ends[0], buffer, sizeof buffer))) > 0;)
    errors.append(buffer, static_cast<size_t>(count));
  close(ends[0]);
  if (error != 0) throw std::system_error(error, std::generic_category(), "cannot start '" + program + "'");

  int status = 0;
  if (TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) != pid)
    throw std::system_error(errno, std::generic_category(), "waitpid");
  return {static_cast<uint32_t>(WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status)), errors};
}

void expect_to_crash() {
  // A limit on the size of dumps would not hold where the kernel pipes them to a service.
  prctl(PR_SET_DUMPABLE, 0);
  alarm(kChildSeconds);
}

}  // namespace secheap::selftest
