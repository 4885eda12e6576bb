// SecHeap's database of its rules, under HKLM\Software\SecHeap. It holds each rule's options, shows when
// another product has removed a rule, and tells SecHeap's values from the others in the keys that they share.
//
//   (the key itself)    ProductCode, which is the installer's
//   Rules\ID            Format, Path, Options
//   Rules\ID\Written    each value that SecHeap put into the rule's filter key
//   Images\NAME         MadeKey and MadeUseFilter, if SecHeap made them for that file name
//   Saved               Rules: the copy that `auto save` keeps
#pragma once

#include <optional>

#include "common/platform.h"
#include "rules/rule.h"
#include "rules/windows/registry.h"

namespace secheap::rules {

inline constexpr wchar_t kDatabasePath[] = LR"(Software\SecHeap)";

// The same for a path in any letter case.
std::wstring id_of(const fs::path& program);

Key to_entry(const Rule& rule);
// Throws if a newer SecHeap wrote the entry.
Rule from_entry(const Key& entry);

std::optional<Rule> find_rule(const fs::path& program);

// HKLM\Software\Policies\SecHeap, as installer/windows/policy/SecHeap.admx writes it. It is read once.
// common/settings.h has the part that concerns settings.

// Whether `Disabled` turns all rules off.
bool is_disabled();
// Whether `Exclusions` names the program.
bool is_excluded_by_policy(const fs::path& program);

}  // namespace secheap::rules
