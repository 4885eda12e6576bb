#include "events/symbolizer.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "common/platform.h"
#include "common/text_file.h"
#include "common/tool.h"

namespace secheap {
namespace {

namespace fs = std::filesystem;

using Places = decltype(ModuleSymbols::places);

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

// An address's first line is "0xADDRESS: PLACE", and further ones are " (inlined by) PLACE".
void read_places(std::string_view output, uint64_t base, Places& places) {
  uint64_t address = 0;
  for_each_line(output, [&](std::string_view line) {
    const bool is_first = line.starts_with("0x");
    if (is_first) std::from_chars(line.data() + 2, line.data() + line.size(), address, 16);
    const size_t mark = line.find(is_first ? ": " : ") ");
    if (mark == std::string_view::npos) return;
    const std::string_view place = line.substr(mark + 2);
    if (!place.starts_with("??")) places[address - base].emplace_back(place.substr(0, place.find(" at ??")));
  });
}

Places look_up(const fs::path& file, const std::set<uint64_t>& offsets) {
  const uint64_t base = image_base_of(file);
  Places places;
  std::vector<std::string> addresses;
  for (const uint64_t offset : offsets) {
    addresses.push_back(fmt::format("{:#x}", base + offset));
    if (addresses.size() < kAddressesPerRun && offset != *offsets.rbegin()) continue;
    read_places(run_symbolizer(file, addresses), base, places);
    addresses.clear();
  }
  return places;
}

void take_places(const Places& found, ModuleSymbols& symbols) {
  for (auto& [offset, places] : symbols.places) {
    const auto known = found.find(offset);
    if (known == found.end()) continue;
    places = known->second;
    symbols.has_names = true;
    symbols.has_lines |= places[0].find(" at ") != std::string::npos;
  }
}

}  // namespace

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
        for (const auto& [offset, places] : symbols->places) offsets.insert(offset);
      }
      const Places found = look_up(file, offsets);
      for (ModuleSymbols* symbols : waiting) take_places(found, *symbols);
    }
  }
}

}  // namespace secheap
