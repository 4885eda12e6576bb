// From module+offset to function, file and line, through llvm-symbolizer or addr2line.
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <fstream>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "base/bits.h"
#include "command.h"
#include "common/platform.h"
#include "common/terminal.h"
#include "common/text_file.h"
#include "events/event.h"
#include "report/stacks.h"

namespace secheap {
namespace {

struct Module {
  std::string path;  // On the machine that made the report.
  std::string build_id;

  auto operator<=>(const Module&) const = default;
};

// Finds the files of the build that a report names. A file of another build is never used: its lines would be
// wrong.
class ModuleFinder {
 public:
  // Lists the folders and all below them. Throws if one cannot be read.
  explicit ModuleFinder(const std::vector<fs::path>& folders);

  // In the order in which to try them: in the folders, by name or in a .build-id store; then at the module's
  // own path, and in the system's store.
  std::vector<fs::path> find(const Module& module);

 private:
  [[nodiscard]] std::vector<fs::path> candidates_for(const Module& module) const;
  bool is_build(const fs::path& file, const std::string& id);

  std::multimap<std::string, fs::path> by_name_;  // In lower case.
  std::map<fs::path, std::set<std::string>> ids_;
  std::set<fs::path> warned_;
};

struct PeHeader {
  uint64_t image_base = 0;
  std::string stamp_id;  // The build id of a module that names no PDB.
};

uint64_t read_number(std::istream& file, uint64_t at, std::streamsize size) {
  uint64_t number = 0;
  file.seekg(static_cast<std::streamoff>(at)).read(reinterpret_cast<char*>(&number), size);
  return number;
}

std::optional<PeHeader> read_pe_header(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (read_number(file, 0, 2) != 0x5A4D) return std::nullopt;
  const uint64_t header = read_number(file, 0x3C, 4);
  const bool is_64_bit = read_number(file, header + 24, 2) == 0x20B;
  return PeHeader{
      is_64_bit ? read_number(file, header + 48, 8) : read_number(file, header + 52, 4),
      fmt::format("{:08x}{:x}", read_number(file, header + 8, 4), read_number(file, header + 80, 4))};
}

std::string in_hex(std::string_view bytes) {
  std::string text;
  for (const char byte : bytes) text += fmt::format("{:02x}", static_cast<uint8_t>(byte));
  return text;
}

// What follows "RSDS": a GUID, whose first three fields are little-endian, and an age.
std::string code_view_id(std::string_view record) {
  if (record.size() < 20) return {};
  std::string guid(record.substr(0, 16));
  for (const auto& [from, to] : {std::pair{0, 4}, {4, 6}, {6, 8}})
    std::reverse(guid.begin() + from, guid.begin() + to);
  uint32_t age = 0;
  std::memcpy(&age, record.data() + 16, sizeof age);
  return fmt::format("{}{:x}", in_hex(guid), age);
}

// An id is a hash or a GUID, so a file that holds its record anywhere is that build, or that build's debug
// file.
std::set<std::string> build_ids_in(const fs::path& path) {
  constexpr size_t kOverlap = 128;
  constexpr size_t kLongestId = 32;  // As in a report.
  const std::optional<PeHeader> pe = read_pe_header(path);
  // An ELF note has the id's length, then its type and owner, and then the id.
  const std::string_view mark = pe ? "RSDS" : std::string_view("\3\0\0\0GNU\0", 8);
  std::set<std::string> ids;
  if (pe) ids.insert(pe->stamp_id);
  std::ifstream file(path, std::ios::binary);
  std::string window(kMiB + kOverlap, '\0');
  for (std::streamoff start = 0; file; start += kMiB) {
    file.seekg(start).read(window.data(), static_cast<std::streamsize>(window.size()));
    const std::string_view bytes(window.data(), static_cast<size_t>(file.gcount()));
    for (size_t at = bytes.find(mark, 4); at != std::string_view::npos; at = bytes.find(mark, at + 1)) {
      const std::string_view rest = bytes.substr(at + mark.size());
      ids.insert(
          pe ? code_view_id(rest)
             : in_hex(rest.substr(0, std::min<size_t>(static_cast<uint8_t>(bytes[at - 4]), kLongestId))));
    }
  }
  return ids;
}

// What a symboliser needs added to a PE module's offsets. Zero for any other file.
uint64_t image_base_of(const fs::path& file) { return read_pe_header(file).value_or(PeHeader{}).image_base; }

ModuleFinder::ModuleFinder(const std::vector<fs::path>& folders) {
  for (const fs::path& folder : folders) {
    std::error_code error;
    fs::recursive_directory_iterator entry(folder, fs::directory_options::skip_permission_denied, error);
    for (; entry != end(entry); entry.increment(error))
      by_name_.emplace(in_lower_case(to_text(entry->path().filename())), entry->path());
    if (error) throw std::runtime_error("cannot search '" + to_text(folder) + "': " + error.message());
  }
}

std::vector<fs::path> ModuleFinder::candidates_for(const Module& module) const {
  const std::string name = in_lower_case(file_name_in(module.path));
  const std::string id = in_lower_case(module.build_id);
  const bool has_id = id.size() > 2 && id.find_first_not_of("0123456789abcdef") == std::string::npos;
  std::vector<std::string> names{name, name + ".debug", name.substr(0, name.rfind('.')) + ".debug"};
  // A store's folder has the id's first two digits.
  if (has_id) names.insert(names.begin(), {id.substr(2) + ".debug", id.substr(2)});
  std::vector<fs::path> files;
  for (const std::string& wanted : names) {
    for (auto [found, end] = by_name_.equal_range(wanted); found != end; ++found)
      files.push_back(found->second);
  }
  // A report is a stranger's text, and merely looking at a share would sign in to its server.
  if (module.path.find_first_not_of("/\\") <= (module.path.starts_with('/') ? 1U : 0U))
    files.push_back(to_path(module.path));
  if (has_id)
    files.emplace_back(fmt::format("/usr/lib/debug/.build-id/{}/{}.debug", id.substr(0, 2), id.substr(2)));
  return files;
}

bool ModuleFinder::is_build(const fs::path& file, const std::string& id) {
  if (id.empty()) return true;
  const auto [known, is_new] = ids_.try_emplace(file);
  if (is_new) known->second = build_ids_in(file);
  return known->second.contains(in_lower_case(id));
}

std::vector<fs::path> ModuleFinder::find(const Module& module) {
  std::vector<fs::path> found;
  std::vector<fs::path> others;
  for (const fs::path& candidate : candidates_for(module)) {
    std::error_code unseen;
    if (!is_regular_file(candidate, unseen)) continue;
    const fs::path file = canonical(candidate, unseen);
    if (!unseen && std::ranges::count(found, file) == 0)
      (is_build(file, module.build_id) ? found : others).push_back(file);
  }
  for (const fs::path& file : others) {
    if (found.empty() && warned_.insert(file).second)
      complain("warning: '" + to_text(file) + "' is another build than " + module.build_id +
               ", so it is not used");
  }
  return found;
}

struct ModuleSymbols {
  // For each offset, "FUNCTION at FILE:LINE", and then the same for each function that inlined it.
  std::map<uint64_t, std::vector<std::string>> locations;
  bool has_file = false;
  bool has_names = false;
  bool has_lines = false;
};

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
  std::vector<fs::path> folders;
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
