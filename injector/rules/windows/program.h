// Which programs may have a rule, and who may write one.
#pragma once

#include <filesystem>
#include <string>

namespace secheap::rules {

bool belongs_to_windows(const std::filesystem::path& program);
bool is_stub(const std::filesystem::path& file);

// The Debugger value for a program, with the stub of its kind. Refuses a program of Windows or of SecHeap,
// one that its rule would break, and a file that is no program. One that is not installed gets the console
// stub.
std::wstring debugger_for(const std::filesystem::path& program, const std::filesystem::path& stub_folder);

// Each throws with the reason.
void require_administrator();
// A rule runs the stub as whoever starts the program, so nobody else may be able to replace SecHeap's files.
void require_safe_install(const std::filesystem::path& folder);

}  // namespace secheap::rules
