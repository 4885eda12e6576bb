// Usage: bench_measure REPORT [NAME=VALUE...] -- PROGRAM [ARGS...]
//
// Runs a program and writes its cost to REPORT. A child's peak memory starts at that of the process that
// forked it, so the parent has to be as small as this one, not the Python harness.
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace {

double seconds(timeval time) {
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_usec) / 1e6;
}

[[noreturn]] void become(char** arguments) {
  for (; *arguments != nullptr && std::strcmp(*arguments, "--") != 0; ++arguments) putenv(*arguments);
  if (*arguments != nullptr && arguments[1] != nullptr) {
    execvp(arguments[1], arguments + 1);
    std::perror(arguments[1]);
  }
  _exit(127);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 4) return 2;
  // Wine detaches each process from its parent. Adopting them keeps them in the count.
  prctl(PR_SET_CHILD_SUBREAPER, 1);

  const auto start = std::chrono::steady_clock::now();
  const pid_t child = fork();
  if (child == 0) become(argv + 2);
  int status = 0;
  if (child < 0 || waitpid(child, &status, 0) < 0) return 2;
  const std::chrono::duration<double> wall = std::chrono::steady_clock::now() - start;
  while (wait(nullptr) > 0) {
  }

  rusage usage{};
  getrusage(RUSAGE_CHILDREN, &usage);
  FILE* report = std::fopen(argv[1], "w");
  if (report == nullptr) return 2;
  std::fprintf(report, R"({"time": %.6f, "user": %.6f, "system": %.6f, "memory": %ld, "faults": %ld})",
               wall.count(), seconds(usage.ru_utime), seconds(usage.ru_stime), usage.ru_maxrss * 1024,
               usage.ru_minflt);
  std::fclose(report);
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
