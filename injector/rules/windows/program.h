// Which programs may have a rule, and who may write one.
#pragma once

#include <string>

#include "common/platform.h"

namespace secheap::rules {

// Why a rule would keep the program from starting as it should, as a phrase. Empty if it would not.
std::string conflict_with_stub(const fs::path& program);

// A program with a sandbox starts its own file once more in it. If the program has no hook, a rule gives it
// the stub in place of that child, and the child fails.
// A sandbox shows in the functions that the program calls, or in the library that it comes with. A program
// that is not installed yet has only its name.
bool starts_sandbox(const fs::path& program);

// Firefox and its kin start their main process through a launcher that restores its import table, so that
// process never has the hook.
bool restores_imports(const fs::path& program);

bool belongs_to_windows(const fs::path& program);

// The Debugger value for a program, with the stub of its kind. Refuses a program of Windows or of SecHeap,
// one that its rule would break, and a file that is no program. One that is not installed gets the console
// stub.
std::wstring debugger_for(const fs::path& program, const fs::path& stub_folder);

// Each throws with the reason.
void require_administrator();
// A rule runs the stub as whoever starts the program, so nobody else may be able to replace SecHeap's files.
void require_safe_install(const fs::path& folder);

}  // namespace secheap::rules
