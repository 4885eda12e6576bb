// A Windows program that takes the steps named by its arguments. Each may consume further arguments.
#pragma once

#include <windows.h>

#include <cstdio>
#include <cstdlib>

namespace probe {

// The arguments that are left, ending in null.
using Words = wchar_t**;

inline void say(const char* line) {
  std::printf("%s\n", line);
  std::fflush(stdout);
}

inline void require(bool condition, const char* what) {
  if (condition) return;
  std::fprintf(stderr, "probe: %s failed (error %lu)\n", what, GetLastError());
  std::fflush(stderr);
  TerminateProcess(GetCurrentProcess(), 99);
}

// spawn HOW PROGRAM WORDS...: runs a child, and exits with its code.
void spawn(Words& words);
// Makes this process see the mitigation policy that PROBE_POLICY names on every other.
void fake_policy(Words& words);

// lend FOLDER PROGRAM WORDS...: runs a child in that new folder, with files and a pipe that only it holds,
// adds the step `give-back` to its command line, and exits with its code.
void lend(Words& words);
// Closes all that it was lent. Exits with a bit for each thing that another process still holds, or else
// with 64.
void give_back(Words& words);
// embed PROGRAM TEXT: makes that the program's manifest.
void embed_manifest(Words& words);
// Prints whether this account may read this process's memory.
void show_access(Words& words);

// Starts threads that allocate, check their blocks and cycle HeapLock; stops them and frees what is left.
void start_churn(Words& words);
void stop_churn(Words& words);
void hold_loader_lock(Words& words);
void release_loader_lock(Words& words);
void exit_on_next_dll(Words& words);
void deny_access(Words& words);

}  // namespace probe
