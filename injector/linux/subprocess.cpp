// The programs that the command starts for its own use: tools, and the children of a self-test.
#include <fcntl.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <system_error>

#include "common/platform.h"
#include "os/linux/file.h"

namespace secheap {
namespace {

// Starts a program, and reads one of its streams to the end. Returns its pid, which the caller waits for.
pid_t spawn_and_read(const std::vector<std::string>& words, int stream, std::string& text) {
  std::vector<char*> arguments(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) arguments[i] = const_cast<char*>(words[i].c_str());
  int ends[2] = {};
  if (pipe2(ends, O_CLOEXEC) != 0) throw std::system_error(errno, std::generic_category(), "pipe");
  const os::File reader(ends[0]);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], stream);
  pid_t pid = 0;
  const int error = posix_spawnp(&pid, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  if (error != 0) throw std::system_error(error, std::generic_category(), "cannot start '" + words[0] + "'");

  char chunk[4096];
  for (ssize_t size = 0; (size = TEMP_FAILURE_RETRY(read(ends[0], chunk, sizeof chunk))) > 0;)
    text.append(chunk, static_cast<size_t>(size));
  return pid;
}

}  // namespace

std::optional<std::string> output_of_tool(const std::vector<std::string>& words) {
  try {
    std::string output;
    waitpid(spawn_and_read(words, STDOUT_FILENO, output), nullptr, 0);
    return output;
  } catch (const std::system_error&) {
    return std::nullopt;
  }
}

void forget_inherited_options() { unsetenv("SECHEAP_OPTIONS"); }

std::string discarded_log() { return "log_path=/dev/null"; }

ChildResult run_self(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), own_path().string());
  std::string errors;
  const pid_t pid = spawn_and_read(arguments, STDERR_FILENO, errors);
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

}  // namespace secheap
