// Programs that Windows starts in a way that a stub cannot stand in for.
#pragma once

#include <filesystem>
#include <string>

namespace secheap::rules {

// Why a rule would keep the program from starting as it should, as a phrase. Empty if it would not.
std::string conflict_with_stub(const std::filesystem::path& program);

}  // namespace secheap::rules
