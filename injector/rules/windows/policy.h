// HKLM\Software\Policies\SecHeap, as installer/windows/policy/SecHeap.admx writes it. It is read once.
// common/policy.h has the part that concerns settings.
#pragma once

#include <filesystem>

namespace secheap::rules {

// Whether `Disabled` turns all rules off.
bool is_disabled();
// Whether `Exclusions` names the program.
bool is_excluded_by_policy(const std::filesystem::path& program);

}  // namespace secheap::rules
