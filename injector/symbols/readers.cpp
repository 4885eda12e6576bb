#include "symbols/readers.h"

#include <fmt/format.h>

#include <charconv>
#include <sstream>

namespace secheap {
namespace {

// Takes ":NUMBER" off the end, if it is there.
std::optional<uint32_t> take_last_number(std::string_view& text) {
  const size_t colon = text.find_last_not_of("0123456789");
  uint32_t number = 0;
  if (colon == std::string_view::npos || text[colon] != ':' ||
      std::from_chars(text.data() + colon + 1, text.data() + text.size(), number).ec != std::errc())
    return std::nullopt;
  text = text.substr(0, colon);
  return number;
}

// The place is FILE:LINE:COLUMN or FILE:LINE.
SourceLocation to_location(const std::string& function, std::string_view place) {
  place = place.substr(0, place.rfind(" (discriminator "));
  const std::optional<uint32_t> last = take_last_number(place);
  const std::optional<uint32_t> before = take_last_number(place);
  const uint32_t line = before.value_or(last.value_or(0));
  if (line == 0 || place == "??") return {function, {}};
  return {function, std::string(place), line, before ? last.value_or(0) : 0};
}

// Each address has a line, and then two for each location: the function, which may be blank, and the place.
void read_tool_output(const std::string& output, uint64_t base, Locations& locations) {
  uint64_t address = 0;
  std::optional<std::string> function;
  std::istringstream lines(output);
  for (std::string line; std::getline(lines, line);) {
    if (line.ends_with('\r')) line.pop_back();
    if (line.starts_with("0x") && line.find(':') == std::string::npos) {
      std::from_chars(line.data() + 2, line.data() + line.size(), address, 16);
      function.reset();
    } else if (!function) {
      function = line;
    } else {
      if (!function->empty() && function != "??")
        locations[address - base].push_back(to_location(*function, line));
      function.reset();
    }
  }
}

// llvm-symbolizer and addr2line take the same options, and print the same. Nothing if the tool is missing.
std::optional<Locations> ask_tool(const char* tool, const fs::path& file, const Offsets& offsets) {
  // Windows limits the length of a command line.
  constexpr size_t kWordsPerRun = 1000;
  const uint64_t base = image_base_of(file);
  Locations locations;
  for (auto offset = offsets.begin(); offset != offsets.end();) {
    std::vector<std::string> words{tool, "-a", "-f", "-C", "-i", "-e", to_text(file)};
    while (offset != offsets.end() && words.size() < kWordsPerRun)
      words.push_back(fmt::format("{:#x}", base + *offset++));
    const std::optional<std::string> output = output_of_symbolizer(words);
    if (!output) return std::nullopt;
    read_tool_output(*output, base, locations);
  }
  return locations;
}

Locations read_pdb_locations(const fs::path& file, const Pdb& pdb, const Offsets& offsets) {
  if (auto found = ask_dbghelp(file, offsets)) return *found;
  if (pdb.sections.empty()) throw std::runtime_error("only Windows can read '" + to_text(file) + "'");
  const StubModule stub(file, pdb);
  if (auto found = ask_dbghelp(stub.path(), offsets)) return *found;
  if (auto found = ask_tool("llvm-symbolizer", stub.path(), offsets)) return *found;
  throw std::runtime_error("reading '" + to_text(file) + "' needs llvm-symbolizer on the PATH");
}

}  // namespace

Locations read_locations(const SymbolFile& file, const Offsets& offsets) {
  if (const std::optional<Pdb> pdb = read_pdb(file.path)) return read_pdb_locations(file.path, *pdb, offsets);
  // The other two would follow the module to its PDB: onto a share, or without checking the build.
  if (file.names_pdb) return ask_tool("addr2line", file.path, offsets).value_or(Locations{});
  for (const char* tool : {"llvm-symbolizer", "addr2line"}) {
    if (auto found = ask_tool(tool, file.path, offsets)) return *found;
  }
  // Wine's DbgHelp corrupts the heap over a CodeView record that names no PDB, which MinGW's --build-id
  // writes. Such a module has a second id, beside that of its time stamp.
  if (build_ids_in(file.path).size() == 1) {
    if (auto found = ask_dbghelp(file.path, offsets); found && !found->empty()) return *found;
  }
  throw std::runtime_error("reading it needs llvm-symbolizer or addr2line on the PATH");
}

}  // namespace secheap
