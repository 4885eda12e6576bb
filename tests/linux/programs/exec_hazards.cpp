// Programs that start others with an environment of their own.
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <functional>
#include <map>
#include <string>

#include "hazard.h"

namespace secheap::test {
namespace {

// FUNCTION: starts a shell that prints its argument and the one variable that it was left.
void start_bare(char** words) {
  const char* shell = "/bin/sh";
  const char* script = "echo $0 $ONLY";
  char* arguments[] = {strdup("sh"), strdup("-c"), strdup(script), nullptr};
  static char* variables[] = {strdup("ONLY=this"), nullptr};
  const auto spawn = [&](auto* function) {
    pid_t child = 0;
    int status = -1;
    if (function(&child, shell, nullptr, nullptr, arguments, variables) == 0) waitpid(child, &status, 0);
    return status;
  };
  const std::map<std::string, std::function<int()>> with_variables = {
      {"execve", [&] { return execve(shell, arguments, variables); }},
      {"execvpe", [&] { return execvpe(shell, arguments, variables); }},
      {"execle", [&] { return execle(shell, "sh", "-c", script, nullptr, variables); }},
      {"execveat", [&] { return execveat(AT_FDCWD, shell, arguments, variables, 0); }},
      {"fexecve", [&] { return fexecve(open(shell, O_RDONLY), arguments, variables); }},
      {"posix_spawn", [&] { return spawn(posix_spawn); }},
      {"posix_spawnp", [&] { return spawn(posix_spawnp); }}};
  const std::map<std::string, std::function<int()>> with_environ = {
      {"execv", [&] { return execv(shell, arguments); }},
      {"execvp", [&] { return execvp(shell, arguments); }},
      {"execl", [&] { return execl(shell, "sh", "-c", script, nullptr); }},
      {"execlp", [&] { return execlp(shell, "sh", "-c", script, nullptr); }},
      {"system", [&] { return std::system(script); }},
      {"popen", [&] { return pclose(popen(script, "w")); }}};
  const bool takes_variables = with_variables.contains(words[0]);
  if (!takes_variables) environ = variables;
  need((takes_variables ? with_variables : with_environ).at(words[0])() == 0, words[0]);
  _exit(0);
}

}  // namespace

Hazards exec_hazards() {
  static constexpr Hazard kAll[] = {{"start-bare", start_bare}};
  return kAll;
}

}  // namespace secheap::test
