// Usage: starts COUNT PROGRAM. Starts the program that often, and prints the median time of one run in
// microseconds.
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <string>
#include <vector>

int main(int count, char** words) {
  if (count < 3) return 2;
  std::vector<double> times(std::stoul(words[1]));
  for (double& time : times) {
    const auto start = std::chrono::steady_clock::now();
    pid_t child = 0;
    int status = 0;
    if (posix_spawn(&child, words[2], nullptr, nullptr, words + 2, environ) != 0 ||
        waitpid(child, &status, 0) != child || status != 0)
      return 1;
    time = std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
  }
  std::ranges::sort(times);
  std::printf("%.1f\n", times.at(times.size() / 2));
}
