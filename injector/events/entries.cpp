#include "events/entries.h"

#include <algorithm>

#include "config/tolerate.h"
#include "report/finding.h"
#include "report/modules.h"

namespace secheap {
namespace {

bool is_violation(std::string_view kind) {
  return std::ranges::find(kKindNames, kind) != std::end(kKindNames);
}

bool is_plain(char character) {
  return (character >= '0' && character <= '9') || ((character | 0x20) >= 'a' && (character | 0x20) <= 'z') ||
         std::string_view("._+-").find(character) != std::string_view::npos;
}

}  // namespace

std::string signature_entry(std::string_view kind, std::string_view signature) {
  const bool is_sound = signature.size() == 16 &&
                        signature.find_first_not_of("0123456789abcdefABCDEF") == std::string_view::npos;
  return std::string(is_sound && is_violation(kind) ? signature : "");
}

std::string module_entry(std::string_view kind, std::string_view module) {
  const bool is_sound = !module.empty() && module.size() < 256 && std::ranges::all_of(module, is_plain);
  return is_sound && is_violation(kind) ? std::string(kind).append("@").append(module) : "";
}

std::string_view culprit_of(const LoggedEvent& event) {
  if (!event.containable.empty()) return event.module;
  const auto& [frames, allocated_at, freed_at] = event.stacks;
  const bool is_late =
      std::ranges::any_of(kLateMoments, [&](Noticed moment) { return name_of(moment) == event.noticed; });
  for (const LoggedFrame& frame : !is_late ? frames : freed_at.empty() ? allocated_at : freed_at) {
    if (!is_runtime_module(file_name_in(frame.module))) return file_name_in(frame.module);
  }
  return {};
}

}  // namespace secheap
