// What reads the debug information in a file.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "symbols/finder.h"

namespace secheap {

using Offsets = std::set<uint64_t>;
// An offset that is not resolved has no entry.
using Locations = std::map<uint64_t, std::vector<SourceLocation>>;

// Throws an error that says what is missing if nothing here can read the file.
Locations read_locations(const SymbolFile& file, const Offsets& offsets);

// Provided by linux/ and windows/. Nothing if there is no DbgHelp, or it finds no symbols in the file.
std::optional<Locations> ask_dbghelp(const fs::path& file, const Offsets& offsets);
// Like output_of_tool(), but keeps the tool from asking debuginfod itself, where it would wait once more for
// each module.
std::optional<std::string> output_of_symbolizer(const std::vector<std::string>& words);

}  // namespace secheap
