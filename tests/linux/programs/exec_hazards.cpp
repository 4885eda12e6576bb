// Programs that start others with an environment of their own.
#include <fcntl.h>
#include <spawn.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <functional>
#include <map>
#include <string>

#include "hazard.h"

extern "C" decltype(posix_spawn) old_posix_spawn, old_posix_spawnp;
asm(".symver old_posix_spawn, posix_spawn@GLIBC_2.2.5; .symver old_posix_spawnp, posix_spawnp@GLIBC_2.2.5");

namespace secheap::test {
namespace {

int after_vfork(const char* path, char** arguments, char** variables) {
  const pid_t child = vfork();  // NOLINT(clang-analyzer-security.insecureAPI.vfork,bugprone-unsafe-functions)
  if (child == 0) {
    execve(path, arguments, variables);
    _exit(1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

// SCRIPT: it has no "#!", so only the old versions run it.
void spawn_script(char** words) {
  pid_t child = 0;
  for (auto* spawn : {posix_spawn, posix_spawnp})
    need(spawn(&child, words[0], nullptr, nullptr, words, environ) == ENOEXEC, "the new version");
  for (auto* spawn : {old_posix_spawn, old_posix_spawnp}) {
    int status = -1;
    need(spawn(&child, words[0], nullptr, nullptr, words, environ) == 0 && wait(&status) == child &&
             status == 0,
         "the old version");
  }
}

// FUNCTION [VARIABLE SCRIPT]: starts a shell that is left one variable. By default it prints its name and
// that.
void start_bare(char** words) {
  const char* shell = "/bin/sh";
  const char* script = words[1] != nullptr ? words[2] : "echo $0 $ONLY";
  char* arguments[] = {strdup("sh"), strdup("-c"), strdup(script), nullptr};
  static char* variables[] = {words[1] != nullptr ? words[1] : strdup("ONLY=this"), nullptr};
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
      {"syscall", [&] { return static_cast<int>(syscall(SYS_execve, shell, arguments, variables)); }},
      {"vfork", [&] { return after_vfork(shell, arguments, variables); }},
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
  static constexpr Hazard kAll[] = {{"start-bare", start_bare}, {"spawn-script", spawn_script}};
  return kAll;
}

}  // namespace secheap::test
