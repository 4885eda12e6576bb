// Reads a PDB, or a module's own symbols, through the system's DbgHelp.
#include "windows/win32.h"
// After windows.h.
#include <dbghelp.h>

#include <memory>

#include "symbols/readers.h"

// MinGW's header lacks these.
#ifdef __MINGW32__
extern "C" {
DWORD WINAPI SymAddrIncludeInlineTrace(HANDLE, DWORD64);
BOOL WINAPI SymQueryInlineTrace(HANDLE, DWORD64, DWORD, DWORD64, DWORD64, LPDWORD, LPDWORD);
BOOL WINAPI SymFromInlineContextW(HANDLE, DWORD64, ULONG, PDWORD64, PSYMBOL_INFOW);
BOOL WINAPI SymGetLineFromInlineContextW(HANDLE, DWORD64, ULONG, DWORD64, PDWORD, PIMAGEHLP_LINEW64);
}
#endif

#define SECHEAP_DBGHELP(name) SECHEAP_LATE_IMPORT(L"dbghelp.dll", name)

namespace secheap {
namespace {

// A PDB has neither of its own.
constexpr DWORD64 kModuleBase = 0x10000000;
constexpr DWORD kModuleSize = 0x60000000;

// Without a context, in the function that is not inlined.
std::optional<SourceLocation> location_at(HANDLE session, DWORD64 address, std::optional<DWORD> context) {
  std::vector<SYMBOL_INFOW> buffer(2 + MAX_SYM_NAME * sizeof(wchar_t) / sizeof(SYMBOL_INFOW));
  SYMBOL_INFOW* symbol = buffer.data();
  symbol->SizeOfStruct = sizeof *symbol;
  symbol->MaxNameLen = MAX_SYM_NAME;
  DWORD64 into_symbol = 0;
  if (context ? !SECHEAP_DBGHELP(SymFromInlineContextW)(session, address, *context, &into_symbol, symbol)
              : !SECHEAP_DBGHELP(SymFromAddrW)(session, address, &into_symbol, symbol))
    return std::nullopt;
  SourceLocation location{to_utf8(static_cast<const wchar_t*>(symbol->Name)), {}};

  IMAGEHLP_LINEW64 line{};
  line.SizeOfStruct = sizeof line;
  DWORD into_line = 0;
  const bool has_line = context ? SECHEAP_DBGHELP(SymGetLineFromInlineContextW)(session, address, *context, 0,
                                                                                &into_line, &line)
                                : SECHEAP_DBGHELP(SymGetLineFromAddrW64)(session, address, &into_line, &line);
  if (has_line && line.LineNumber != 0) {
    location.file = to_utf8(line.FileName);
    location.line = line.LineNumber;
  }
  // DbgHelp gives the nearest symbol, even if that ends before the address.
  if (!has_line && !context && symbol->Size != 0 && into_symbol >= symbol->Size) return std::nullopt;
  return location;
}

std::vector<SourceLocation> locations_at(HANDLE session, DWORD64 address) {
  const auto count_inlined = SECHEAP_DBGHELP(SymAddrIncludeInlineTrace);
  DWORD inlined = count_inlined == nullptr ? 0 : count_inlined(session, address);
  DWORD context = 0;
  DWORD index = 0;
  if (inlined != 0 &&
      !SECHEAP_DBGHELP(SymQueryInlineTrace)(session, address, 0, address, address, &context, &index))
    inlined = 0;
  std::vector<SourceLocation> locations;
  for (DWORD depth = 0; depth <= inlined; ++depth) {
    if (auto location =
            location_at(session, address, depth < inlined ? std::optional(context + depth) : std::nullopt))
      locations.push_back(std::move(*location));
  }
  return locations;
}

}  // namespace

std::optional<Locations> ask_dbghelp(const fs::path& file, const Offsets& offsets) {
  if (SECHEAP_DBGHELP(SymInitializeW) == nullptr) return std::nullopt;
  SECHEAP_DBGHELP(SymSetOptions)(SYMOPT_LOAD_LINES | SYMOPT_UNDNAME | SYMOPT_IGNORE_NT_SYMPATH |
                                 SYMOPT_INCLUDE_32BIT_MODULES | SYMOPT_FAIL_CRITICAL_ERRORS |
                                 SYMOPT_NO_PROMPTS);
  // No process is examined, so any unique value names the session.
  int unique = 0;
  if (!SECHEAP_DBGHELP(SymInitializeW)(&unique, file.parent_path().c_str(), FALSE)) return std::nullopt;
  const auto clean_up = [](HANDLE ended) { SECHEAP_DBGHELP(SymCleanup)(ended); };
  const std::unique_ptr<void, decltype(clean_up)> session(&unique, clean_up);

  IMAGEHLP_MODULEW64 module{};
  module.SizeOfStruct = sizeof module;
  if (SECHEAP_DBGHELP(SymLoadModuleExW)(session.get(), nullptr, file.c_str(), nullptr, kModuleBase,
                                        kModuleSize, nullptr, 0) == 0 ||
      !SECHEAP_DBGHELP(SymGetModuleInfoW64)(session.get(), kModuleBase, &module))
    return std::nullopt;
  // The nearest export is seldom the function that holds the address.
  if (module.SymType == SymNone || module.SymType == SymExport) return std::nullopt;

  Locations found;
  for (const uint64_t offset : offsets) {
    if (offset >= kModuleSize) break;
    if (auto locations = locations_at(session.get(), kModuleBase + offset); !locations.empty())
      found[offset] = std::move(locations);
  }
  return found;
}

}  // namespace secheap
