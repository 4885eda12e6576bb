#include "rules/windows/sandboxes.h"

#include <algorithm>
#include <map>

#include "rules/windows/registry.h"
#include "windows/program_file.h"

namespace secheap::rules {
namespace {

// A lesser token alone would pass through the stub unharmed. A sandbox also confines or changes the very
// process that it has created.
constexpr const char* kTokenCalls[] = {"CreateRestrictedToken", "NtFilterToken", "NtCreateLowBoxToken",
                                       "CreateAppContainer", "DeriveAppContainerSid"};
constexpr const char* kConfiningCalls[] = {"AssignProcessToJobObject", "UpdateProcThreadAttribute",
                                           "WriteProcessMemory"};
// The last comes with Electron.
constexpr const wchar_t* kChromiumFiles[] = {L"chrome_elf.dll", L"msedge_elf.dll", L"nw_elf.dll",
                                             L"libcef.dll", L"chrome_100_percent.pak"};

bool holds_chromium(const std::filesystem::path& folder) {
  std::error_code ignored;
  return std::ranges::any_of(kChromiumFiles,
                             [&](const wchar_t* file) { return exists(folder / file, ignored); });
}

// Chromium's installers put all but the program in a folder that is named after the version.
bool comes_with_chromium(const std::filesystem::path& folder) {
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error); entry != end(entry);
       entry.increment(error)) {
    const std::wstring name = entry->path().filename();
    if (name.find_first_not_of(L"0123456789.") == std::wstring::npos && holds_chromium(*entry)) return true;
  }
  return holds_chromium(folder);
}

bool is_named(const std::filesystem::path& program, std::initializer_list<const wchar_t*> names) {
  return std::ranges::any_of(names, [&](const wchar_t* name) { return same_name(program.filename(), name); });
}

}  // namespace

bool starts_sandbox(const std::filesystem::path& program) {
  const ProgramFile file(program);
  if (!file)
    return is_named(program, {L"chrome.exe", L"msedge.exe", L"msedgewebview2.exe", L"brave.exe",
                              L"vivaldi.exe", L"opera.exe"});
  const auto is_called = [&](const char* function) { return file.names(function); };
  if (std::ranges::any_of(kTokenCalls, is_called) && std::ranges::any_of(kConfiningCalls, is_called))
    return true;
  // Many rules may name programs of one folder.
  static std::map<std::filesystem::path, bool> folders;
  const auto [folder, is_new] = folders.try_emplace(program.parent_path());
  if (is_new) folder->second = comes_with_chromium(folder->first);
  return folder->second;
}

bool restores_imports(const std::filesystem::path& program) {
  std::error_code ignored;
  return exists(program.parent_path() / L"mozglue.dll", ignored) ||
         is_named(program, {L"firefox.exe", L"thunderbird.exe"});
}

}  // namespace secheap::rules
