#include <fmt/format.h>

#include "common/terminal.h"
#include "events/event.h"
#include "report/stacks.h"
#include "symbols/finder.h"
#include "symbols/readers.h"
#include "symbols/symbols.h"

namespace secheap {
namespace {

struct ModuleSymbols {
  Offsets offsets;
  Locations locations;
  bool has_lines = false;
  std::string failure;  // Why a file could not be read.
};

using SymbolsByModule = std::map<Module, ModuleSymbols>;

void read_symbols(const SymbolFile& file, std::vector<ModuleSymbols*>& waiting) {
  std::erase_if(waiting, [](const ModuleSymbols* symbols) { return symbols->has_lines; });
  if (waiting.empty()) return;
  Offsets offsets;
  for (const ModuleSymbols* symbols : waiting)
    offsets.insert(symbols->offsets.begin(), symbols->offsets.end());
  Locations found;
  try {
    found = read_locations(file, offsets);
  } catch (const std::runtime_error& error) {
    for (ModuleSymbols* symbols : waiting) symbols->failure = error.what();
  }
  for (ModuleSymbols* symbols : waiting) {
    for (const uint64_t offset : symbols->offsets) {
      const auto known = found.find(offset);
      if (known == found.end()) continue;
      symbols->locations[offset] = known->second;
      symbols->has_lines |= !known->second[0].file.empty();
    }
  }
}

// A stripped file may come before its debug file. Each round tries every module's next, and reads a file
// once.
template <class Find>
void resolve_modules(SymbolsByModule& modules, Find find) {
  std::vector<std::map<SymbolFile, std::vector<ModuleSymbols*>>> rounds;
  for (auto& [module, symbols] : modules) {
    if (symbols.has_lines) continue;
    const std::vector<SymbolFile> files = find(module);
    rounds.resize(std::max(rounds.size(), files.size()));
    for (size_t round = 0; round < files.size(); ++round) rounds[round][files[round]].push_back(&symbols);
  }
  for (auto& round : rounds) {
    for (auto& [file, waiting] : round) read_symbols(file, waiting);
  }
}

// The runtimes seldom have symbols, and are not what the reader is after.
void explain_gaps(const SymbolsByModule& modules, const SymbolFinder& finder) {
  constexpr size_t kMostNamed = 20;
  size_t gaps = 0;
  for (const auto& [module, symbols] : modules) {
    if (symbols.has_lines || is_runtime_module(file_name_in(module.path)) || ++gaps > kMostNamed) continue;
    std::string cause = symbols.failure.empty() ? finder.explain(module) : symbols.failure;
    if (cause.empty() && symbols.locations.empty()) cause = "it has no symbols";
    complain(fmt::format("warning: '{}'{} {}{}", module.path,
                         module.build_id.empty() ? "" : " (build id " + module.build_id + ')',
                         symbols.locations.empty() ? "is not resolved" : "has names but no lines",
                         cause.empty() ? "" : ": " + cause));
  }
  if (gaps > kMostNamed) complain(fmt::format("warning: {} more modules have no lines", gaps - kMostNamed));
}

}  // namespace

Symbols resolve_frames(const std::set<Frame>& frames, const std::vector<fs::path>& folders) {
  SymbolFinder finder(folders);
  SymbolsByModule modules;
  for (const Frame& frame : frames) modules[frame.module].offsets.insert(frame.offset);
  resolve_modules(modules, [&finder](const Module& module) { return finder.find_nearby(module); });
  resolve_modules(modules, [&finder](const Module& module) { return finder.find_elsewhere(module); });
  explain_gaps(modules, finder);

  Symbols result;
  for (auto& [module, symbols] : modules) {
    for (auto& [offset, locations] : symbols.locations)
      result.locations[{module, offset}] = std::move(locations);
    result.has_program_frame |= !symbols.locations.empty() && !is_runtime_module(file_name_in(module.path));
  }
  return result;
}

}  // namespace secheap
