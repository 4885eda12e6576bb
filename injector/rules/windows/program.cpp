#include "rules/windows/program.h"

#include <windows.h>
// This header must follow windows.h.
#include <shlobj.h>

#include <algorithm>
#include <map>

#include "common/platform.h"
#include "os/windows/system.h"
#include "rules/rule.h"
#include "rules/windows/registry.h"
#include "windows/program_file.h"
#include "windows/win32.h"

namespace secheap::rules {
namespace {

using inject::kConsoleStub;
using inject::kWindowedStub;

// Parts of Windows that live under Program Files.
constexpr const wchar_t* kWindowsFolders[] = {
    L"Internet Explorer", L"Windows Defender",     L"Windows Defender Advanced Threat Protection",
    L"Windows Mail",      L"Windows Media Player", L"Windows NT",
    L"Windows Security",  L"Windows Photo Viewer", L"Common Files\\microsoft shared\\ink"};

// Not from the environment, which the caller can set. Empty if there is none.
fs::path known_folder(int id) {
  static std::map<int, fs::path> known;
  if (known.contains(id)) return known[id];
  wchar_t path[MAX_PATH] = {};
  const auto get_path = SECHEAP_LATE_IMPORT(L"shell32.dll", SHGetFolderPathW);
  if (get_path == nullptr)
    throw std::runtime_error("cannot load shell32.dll, which names Windows' own folders");
  get_path(nullptr, id, nullptr, SHGFP_TYPE_CURRENT, path);
  return known[id] = path;
}

Handle open_to_inspect(const fs::path& path) {
  return open_shared(path, READ_CONTROL, FILE_FLAG_BACKUP_SEMANTICS);
}

// Past links, junctions and substituted drives, if the file exists.
fs::path real_path(const fs::path& path) {
  wchar_t real[2 * MAX_PATH] = {};
  const DWORD length = GetFinalPathNameByHandleW(open_to_inspect(path).get(), real, ARRAYSIZE(real), 0);
  return length > 6 && length < ARRAYSIZE(real) && real[5] == L':' ? fs::path(real + 4) : path;
}

bool lies_in(const fs::path& path, const fs::path& folder) {
  const std::wstring start = folder.native() + L'\\';
  return folder.is_absolute() && same_name(path.native().substr(0, start.size()), start);
}

bool is_windowed(const fs::path& program) {
  std::error_code ignored;
  if (!exists(program, ignored)) {
    if (!same_name(program.extension().native(), L".exe"))
      refuse(program, "it does not exist, and is not named as a program");
    return false;
  }
  const ProgramFile file(program);
  const bool has_windows = file.subsystem() == IMAGE_SUBSYSTEM_WINDOWS_GUI;
  if (!file || file.is_dll() || (!has_windows && file.subsystem() != IMAGE_SUBSYSTEM_WINDOWS_CUI))
    refuse(program, "it is not a readable Windows program");
  return has_windows;
}

[[noreturn]] void reject_install(const fs::path& path, const char* cause) {
  throw std::runtime_error(
      "rules need SecHeap installed under Program Files, where only administrators can change it, but '" +
      to_text(path) + "' " + cause);
}

void require_closed(const fs::path& path) {
  const Handle file = open_to_inspect(path);
  if (!file) reject_install(path, "is missing or unreadable");
  if (!os::is_closed_to_others(file.get())) reject_install(path, "can be changed by other users");
}

}  // namespace

std::optional<fs::path> full_path_in(const std::string& text) {
  const std::wstring wide = to_wide(text);
  std::wstring expanded(ExpandEnvironmentStringsW(wide.c_str(), nullptr, 0), L'\0');
  ExpandEnvironmentStringsW(wide.c_str(), expanded.data(), static_cast<DWORD>(expanded.size()));
  fs::path path = expanded.substr(0, expanded.find(L'\0'));
  for (const fs::path& part : path) {
    if (std::error_code ignored; std::ranges::count(part.native(), L'%') >= 2 && !exists(path, ignored))
      throw std::runtime_error("\"path\" holds a variable that is not set: " + to_text(part));
  }
  if (!path.is_absolute() && !path.native().starts_with(LR"(\\)")) return std::nullopt;
  return path;
}

// With long names, as Windows compares it with a filter.
fs::path normal_path(const fs::path& path) {
  std::wstring given = fs::path(path).make_preferred();
  if (given.starts_with(LR"(\\?\)") && given.find(L':') == 5) given.erase(0, 4);
  wchar_t full[MAX_PATH] = {};
  const DWORD length = GetFullPathNameW(given.c_str(), MAX_PATH, full, nullptr);
  if (length >= MAX_PATH) refuse(path, "its path is too long");
  if (length == 0 || std::wstring_view(full).find_first_of(L"*?\"<>|") != std::wstring::npos ||
      std::ranges::any_of(given, [](wchar_t character) { return character < L' '; })) {
    refuse(path, "that is not the path of one file");
  }
  wchar_t spelled_out[MAX_PATH] = {};
  const DWORD long_length = GetLongPathNameW(full, spelled_out, MAX_PATH);
  return long_length > 0 && long_length < MAX_PATH ? spelled_out : full;
}

bool belongs_to_windows(const fs::path& program) {
  for (const int root : {CSIDL_PROGRAM_FILES, CSIDL_PROGRAM_FILESX86}) {
    for (const wchar_t* folder : kWindowsFolders) {
      if (lies_in(program, known_folder(root) / folder)) return true;
    }
  }
  return lies_in(program, known_folder(CSIDL_WINDOWS)) ||
         lies_in(program, known_folder(CSIDL_COMMON_APPDATA) / L"Microsoft\\Windows Defender");
}

std::wstring debugger_for(const fs::path& program, const fs::path& stub_folder) {
  const fs::path real = real_path(program);
  if (belongs_to_windows(program) || (real != program && belongs_to_windows(real))) {
    refuse(program, "it is one of Windows' own programs");
  }
  if (inject::is_stub(program.filename().native()) || lies_in(real, real_path(stub_folder))) {
    refuse(program, "it is one of SecHeap's own programs");
  }
  if (restores_imports(program)) {
    refuse(program,
           "the launcher of Firefox and its kin takes SecHeap's DLL out of the main process's imports, so a "
           "rule would break every tab; use 'secheap attach'");
  }
  if (const std::string conflict = conflict_with_stub(program); !conflict.empty())
    refuse(program, conflict + "; use 'secheap attach'");
  const fs::path stub = stub_folder / (is_windowed(program) ? kWindowedStub : kConsoleStub);
  std::wstring value = L'"' + stub.native() + L"\" \"" + program.native() + L'"';
  if (value.size() >= MAX_PATH) refuse(program, "its path is too long for a Debugger value");
  return value;
}

void require_administrator() {
  const auto is_administrator = SECHEAP_LATE_IMPORT(L"shell32.dll", IsUserAnAdmin);
  if (!os::is_elevated() || is_administrator == nullptr || !is_administrator()) {
    throw std::runtime_error(
        "access denied: changing rules takes an administrator's rights, from an elevated prompt");
  }
}

void require_safe_install(const fs::path& folder) {
  const fs::path root = known_folder(CSIDL_PROGRAM_FILES);
  if (!lies_in(folder, root) || !lies_in(real_path(folder), real_path(root)))
    reject_install(folder, "is outside it");
  for (fs::path above = folder; lies_in(above, root); above = above.parent_path()) require_closed(above);
  for (const wchar_t* name : {kConsoleStub, kWindowedStub, L"secheap32.dll", L"secheap64.dll"}) {
    require_closed(folder / name);
  }
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) require_closed(entry.path());
}

std::string key_of(const fs::path& program) { return to_utf8(in_upper_case(program)); }

}  // namespace secheap::rules
