// Starts a program with the hook, and stands in for it until it ends. `run` and the IFEO stubs share this.
#pragma once

#include <windows.h>

#include <functional>
#include <optional>
#include <string>

#include "config/options.h"
#include "report/status.h"

namespace secheap {

struct Refusal {
  Reason reason;
  std::string cause;  // A phrase, such as "its policy forbids DLLs that Microsoft has not signed".
};

struct Launch {
  std::wstring image;                  // The program's file. Nothing is searched for.
  std::wstring command_line;           // Passed on untouched, its first word too.
  std::optional<Options> options;      // Without them, the program starts plainly.
  std::optional<Refusal> excuse = {};  // Why there are none, for `on_refusal`.
  bool escape_rule = false;            // Keeps Windows from putting an IFEO debugger in the program's place.
  // Where SecHeap itself is at fault, as with a missing DLL: start the program plainly rather than throw.
  bool start_regardless = false;
  bool end_with_launcher = false;  // Whoever kills this process kills the program.
  // Called at most once, if the program runs without the protection that `options` asked for.
  std::function<void(DWORD pid, HANDLE process, const Refusal&)> on_refusal = {};
};

// The program gets this process's start-up info, handles, console, folder and environment. Returns its exit
// code. Throws a Failure with 125, 126 or 127 if it has not run.
int launch(const Launch& launch);

}  // namespace secheap
