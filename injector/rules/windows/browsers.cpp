#include "rules/windows/browsers.h"

#include <algorithm>
#include <map>
#include <span>

#include "rules/windows/registry.h"

namespace secheap::rules {
namespace {

constexpr const wchar_t* kFirefoxPrograms[] = {L"firefox.exe", L"thunderbird.exe"};
constexpr const wchar_t* kFirefoxFiles[] = {L"mozglue.dll"};
constexpr const wchar_t* kChromiumPrograms[] = {L"chrome.exe", L"msedge.exe",  L"msedgewebview2.exe",
                                                L"brave.exe",  L"vivaldi.exe", L"opera.exe"};
// The last comes with Electron.
constexpr const wchar_t* kChromiumFiles[] = {L"chrome_elf.dll", L"msedge_elf.dll", L"nw_elf.dll",
                                             L"libcef.dll", L"chrome_100_percent.pak"};

using FileNames = std::span<const wchar_t* const>;

bool has_any(const std::filesystem::path& folder, FileNames files) {
  std::error_code ignored;
  return std::ranges::any_of(files, [&](const wchar_t* file) { return exists(folder / file, ignored); });
}

// Chromium's installers put all but the program in a folder that is named after the version.
bool has_version_with(const std::filesystem::path& folder, FileNames files) {
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error); entry != end(entry);
       entry.increment(error)) {
    const std::wstring name = entry->path().filename();
    if (name.find_first_not_of(L"0123456789.") == std::wstring::npos && has_any(*entry, files)) return true;
  }
  return false;
}

Browser kind_of_folder(const std::filesystem::path& folder) {
  if (has_any(folder, kFirefoxFiles)) return Browser::kFirefox;
  const bool is_chromium = has_any(folder, kChromiumFiles) || has_version_with(folder, kChromiumFiles);
  return is_chromium ? Browser::kChromium : Browser::kNone;
}

}  // namespace

Browser browser_kind(const std::filesystem::path& program) {
  const auto is_among = [&](FileNames names) {
    return std::ranges::any_of(names,
                               [&](const wchar_t* name) { return same_name(program.filename(), name); });
  };
  // Many rules may name programs of one folder.
  static std::map<std::filesystem::path, Browser> folders;
  const auto [folder, is_new] = folders.try_emplace(program.parent_path());
  if (is_new) folder->second = kind_of_folder(folder->first);
  if (is_among(kFirefoxPrograms) || folder->second == Browser::kFirefox) return Browser::kFirefox;
  return is_among(kChromiumPrograms) ? Browser::kChromium : folder->second;
}

}  // namespace secheap::rules
