// The `tolerate` entries for an event. A log is a stranger's text, and an entry gets pasted into shells and
// rule files. So each of these is empty unless it is plainly one entry, which names no more than that bug.
#pragma once

#include "events/parser.h"

namespace secheap {

std::string signature_entry(std::string_view kind, std::string_view signature);
std::string module_entry(std::string_view kind, std::string_view module);

// Its field `module` or, for an event from before that field, the same as its frames give it.
std::string_view culprit_of(const LoggedEvent& event);

}  // namespace secheap
