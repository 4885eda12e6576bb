#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <future>
#include <string_view>
#include <system_error>

#include "support/files.h"
#include "support/process.h"

namespace secheap::test {
namespace {

std::vector<std::string> merged_environment(const std::map<std::string, std::string>& added) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string text = *entry;
    if (!added.contains(text.substr(0, text.find('=')))) entries.push_back(text);
  }
  for (const auto& [name, value] : added) entries.push_back(std::string(name).append("=").append(value));
  return entries;
}

template <typename Text>
std::vector<char*> null_terminated(const std::vector<Text>& texts) {
  std::vector<char*> pointers;
  pointers.reserve(texts.size() + 1);
  for (const Text& text : texts) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

pid_t spawn(const std::vector<std::filesystem::path>& arguments, const RunOptions& options,
            const TempDir& streams) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, (streams / "in").c_str(), O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, (streams / "out").c_str(), O_WRONLY | O_CREAT,
                                   0600);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, (streams / "err").c_str(), O_WRONLY | O_CREAT,
                                   0600);
  if (!options.directory.empty()) posix_spawn_file_actions_addchdir_np(&actions, options.directory.c_str());

  pid_t pid = 0;
  const int error =
      posix_spawnp(&pid, arguments.at(0).c_str(), &actions, nullptr, null_terminated(arguments).data(),
                   null_terminated(merged_environment(options.environment)).data());
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw std::system_error(error, std::generic_category(), arguments[0].string());
  return pid;
}

}  // namespace

Outcome run(const std::vector<std::filesystem::path>& arguments, const RunOptions& options) {
  const TempDir streams;
  write_file(streams / "in", options.input);
  const pid_t pid = spawn(arguments, options, streams);

  int status = 0;
  const auto ended = std::async(std::launch::async, [&] { TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)); });
  if (ended.wait_for(options.timeout) == std::future_status::timeout) {
    kill(pid, SIGKILL);
    throw std::runtime_error(arguments[0].string() + " timed out: " + read_file(streams / "err"));
  }
  const int signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
  return {.exit_code = static_cast<uint32_t>(signal != 0 ? 128 + signal : WEXITSTATUS(status)),
          .signal = signal,
          .out = read_file(streams / "out"),
          .err = read_file(streams / "err")};
}

}  // namespace secheap::test
