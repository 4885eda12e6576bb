// From module and offset to function, file and line.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "common/platform.h"

namespace secheap {

struct LoggedEvent;

struct Module {
  std::string path;  // On the machine that made the report.
  std::string build_id;

  auto operator<=>(const Module&) const = default;
};

struct Frame {
  Module module;
  uint64_t offset = 0;

  auto operator<=>(const Frame&) const = default;
};

struct SourceLocation {
  std::string function;
  std::string file;  // Empty if the line is not known.
  uint32_t line = 0;
  uint32_t column = 0;
};

struct Symbols {
  // The innermost function first, then each that inlined it. A frame that is not resolved has no entry.
  std::map<Frame, std::vector<SourceLocation>> locations;
  bool has_program_frame = false;  // Whether a frame outside the runtimes is resolved.
};

// Looks in `folders`, at each module's own path, and where _NT_SYMBOL_PATH and DEBUGINFOD_URLS say. Warns
// once of each module without lines and of each server that fails. Throws if one of the folders cannot be
// read.
Symbols resolve_frames(const std::set<Frame>& frames, const std::vector<fs::path>& folders = {});

// These three deal in the text of reports.
std::set<Frame> frames_in(std::string_view text);
// Makes each line printable, and puts each frame's locations under it.
std::string with_source_lines(std::string_view text, const Symbols& symbols);
// Lays an event out as its report was.
void append_as_report(const LoggedEvent& event, std::string& text);

}  // namespace secheap
