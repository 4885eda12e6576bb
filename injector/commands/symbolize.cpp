// From module+offset to function, file and line, through llvm-symbolizer or addr2line.
#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <map>
#include <set>
#include <utility>

#include "command.h"
#include "common/platform.h"
#include "common/terminal.h"
#include "events/lines.h"
#include "events/module_finder.h"
#include "events/parser.h"
#include "report/modules.h"

namespace secheap {
namespace {

struct ModuleSymbols {
  // For each offset, "FUNCTION at FILE:LINE", and then the same for each function that inlined it.
  std::map<uint64_t, std::vector<std::string>> locations;
  bool has_file = false;
  bool has_names = false;
  bool has_lines = false;
};

namespace fs = std::filesystem;

using Locations = decltype(ModuleSymbols::locations);

// Windows limits the length of a command line.
constexpr size_t kAddressesPerRun = 1000;

std::string run_symbolizer(const fs::path& file, const std::vector<std::string>& addresses) {
  // Both take these options, and print the same. Only the first reads PDB files.
  for (const char* tool : {"llvm-symbolizer", "addr2line"}) {
    std::vector<std::string> words{tool, "-a", "-f", "-C", "-i", "-p", "-e", to_text(file)};
    words.insert(words.end(), addresses.begin(), addresses.end());
    if (std::optional<std::string> output = output_of_tool(words)) return *output;
  }
  throw std::runtime_error("symbolize needs llvm-symbolizer or addr2line on the PATH");
}

// An address's first line is "0xADDRESS: LOCATION", and further ones are " (inlined by) LOCATION".
void read_locations(std::string_view output, uint64_t base, Locations& locations) {
  uint64_t address = 0;
  for_each_line(output, [&](std::string_view line) {
    const bool is_first = line.starts_with("0x");
    if (is_first) std::from_chars(line.data() + 2, line.data() + line.size(), address, 16);
    const size_t mark = line.find(is_first ? ": " : ") ");
    if (mark == std::string_view::npos) return;
    const std::string_view location = line.substr(mark + 2);
    if (!location.starts_with("??"))
      locations[address - base].emplace_back(location.substr(0, location.find(" at ??")));
  });
}

Locations look_up(const fs::path& file, const std::set<uint64_t>& offsets) {
  const uint64_t base = image_base_of(file);
  Locations locations;
  std::vector<std::string> addresses;
  for (const uint64_t offset : offsets) {
    addresses.push_back(fmt::format("{:#x}", base + offset));
    if (addresses.size() < kAddressesPerRun && offset != *offsets.rbegin()) continue;
    read_locations(run_symbolizer(file, addresses), base, locations);
    addresses.clear();
  }
  return locations;
}

void take_locations(const Locations& found, ModuleSymbols& symbols) {
  for (auto& [offset, locations] : symbols.locations) {
    const auto known = found.find(offset);
    if (known == found.end()) continue;
    locations = known->second;
    symbols.has_names = true;
    symbols.has_lines |= locations[0].find(" at ") != std::string::npos;
  }
}

// Fills in the offsets that each module comes with. Throws if neither symboliser is installed.
void symbolize(std::map<Module, ModuleSymbols>& modules, ModuleFinder& finder) {
  // A stripped file may come before its debug file. Each round tries every module's next, and reads a file
  // once.
  std::vector<std::map<fs::path, std::vector<ModuleSymbols*>>> rounds;
  for (auto& [module, symbols] : modules) {
    const std::vector<fs::path> files = finder.find(module);
    symbols.has_file = !files.empty();
    rounds.resize(std::max(rounds.size(), files.size()));
    for (size_t round = 0; round < files.size(); ++round) rounds[round][files[round]].push_back(&symbols);
  }
  for (auto& round : rounds) {
    for (auto& [file, waiting] : round) {
      std::erase_if(waiting, [](const ModuleSymbols* symbols) { return symbols->has_lines; });
      std::set<uint64_t> offsets;
      for (const ModuleSymbols* symbols : waiting) {
        for (const auto& [offset, locations] : symbols->locations) offsets.insert(offset);
      }
      const Locations found = look_up(file, offsets);
      for (ModuleSymbols* symbols : waiting) take_locations(found, *symbols);
    }
  }
}

struct Frame {
  Module module;
  uint64_t offset = 0;
};

// "#N MODULE+0xOFFSET (build id ID)", after anything that a log has put before it.
std::optional<Frame> read_frame(std::string_view line) {
  static constexpr std::string_view kBuildId = " (build id ";
  const size_t number = line.find('#');
  const size_t space = line.find(' ', number);
  const size_t plus = line.rfind("+0x");
  if (plus == std::string_view::npos || space >= plus) return std::nullopt;
  Frame frame{{std::string(line.substr(space + 1, plus - space - 1))}};
  const char* end = line.data() + line.size();
  const auto [after, error] = std::from_chars(line.data() + plus + 3, end, frame.offset, 16);
  if (error != std::errc()) return std::nullopt;
  if (std::string_view rest(after, end); rest.starts_with(kBuildId)) {
    rest.remove_prefix(kBuildId.size());
    frame.module.build_id = rest.substr(0, rest.find(')'));
  }
  return frame;
}

// Lays an event out as its report was.
void append_event(const LoggedEvent& event, std::string& text) {
  static constexpr std::string_view kTitles[] = {"", "  allocated at\n", "  freed at\n"};
  const auto add_line = [&text](const std::string& line) { text.append(printable(line)) += '\n'; };
  add_line(fmt::format("{} {} {} in process {} ({})", event.time, event.action, event.kind, event.pid,
                       event.image));
  for (size_t index = 0; index < std::size(kTitles); ++index) {
    if (!event.stacks[index].empty()) text += kTitles[index];
    size_t number = 0;
    for (const auto& [module, offset, id] : event.stacks[index]) {
      add_line(fmt::format("    #{} {}{}", number++,
                           module.empty() ? "(in no module)" : fmt::format("{}+{}", module, offset),
                           id.empty() ? "" : fmt::format(" (build id {})", id)));
    }
  }
}

std::string read_reports(const std::string& file) {
  std::string text;
  EventParser parser;
  read_log_lines(file, SizeLimit::kMaxEvents, [&](std::string_view line) {
    // A log puts its own words before an event.
    if (const LoggedEvent* event = parser.parse(line.substr(std::min(line.find('{'), line.size())))) {
      append_event(*event, text);
    } else {
      text.append(line) += '\n';
    }
  });
  return text;
}

// The runtimes seldom have symbols, and are not what the reader is after.
void explain_gaps(const std::map<Module, ModuleSymbols>& modules) {
  constexpr size_t kMostNamed = 20;
  size_t gaps = 0;
  bool any_resolved = false;
  for (const auto& [module, symbols] : modules) {
    if (is_runtime_module(file_name_in(module.path))) continue;
    any_resolved |= symbols.has_names;
    if (symbols.has_lines || ++gaps > kMostNamed) continue;
    const char* gap = symbols.has_names  ? "has names but no lines"
                      : symbols.has_file ? "is not resolved: it has no symbols"
                                         : "is not resolved: no file of that build was found";
    complain(fmt::format("warning: '{}'{} {}", module.path,
                         module.build_id.empty() ? "" : " (build id " + module.build_id + ')', gap));
  }
  if (gaps > kMostNamed) complain(fmt::format("warning: {} more modules have no lines", gaps - kMostNamed));
  if (!any_resolved)
    throw std::runtime_error(
        "no frame of the program has symbols here; name the folder of that build with --modules");
}

int symbolize_lines(const Arguments& arguments) {
  std::vector<std::filesystem::path> folders;
  for (const std::string& folder : arguments.values("--modules")) folders.push_back(to_path(folder));
  ModuleFinder finder(folders);
  const std::string text = read_reports(arguments.has("FILE") ? arguments.value("FILE") : "-");

  std::map<Module, ModuleSymbols> modules;
  for_each_line(text, [&](std::string_view line) {
    if (const auto frame = read_frame(line)) modules[frame->module].locations.try_emplace(frame->offset);
  });
  symbolize(modules, finder);

  LinePrinter printer;
  for_each_line(text, [&](std::string_view line) {
    printer.add(printable(line));
    const auto frame = read_frame(line);
    if (!frame) return;
    const char* lead = "in";
    for (const std::string& location : modules[frame->module].locations[frame->offset])
      printer.add(fmt::format("         {} {}", std::exchange(lead, "inlined by"), printable(location)));
  });
  printer.finish();
  if (modules.empty()) throw std::runtime_error("the input holds no frames of a report or an event");
  explain_gaps(modules);
  return 0;
}

}  // namespace

Command symbolize_command() {
  return {
      .name = "symbolize",
      .summary = "Add function, file and line to the frames of reports or events",
      .parameters = {{Parameter::Kind::kOptionalOperand, "FILE",
                      "Reports or events; without it, standard input"},
                     {Parameter::Kind::kValues, "--modules",
                      "Look for modules and .build-id stores in and below this folder first", "FOLDER"}},
      .run = symbolize_lines,
  };
}

}  // namespace secheap
