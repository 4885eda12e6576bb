#include "rules/windows/conflicts.h"

#include <algorithm>
#include <map>
#include <vector>

#include "rules/windows/registry.h"
#include "windows/program_file.h"

namespace secheap::rules {
namespace {

constexpr wchar_t kLayers[] = LR"(\Microsoft\Windows NT\CurrentVersion\AppCompatFlags\Layers)";
constexpr wchar_t kServices[] = LR"(System\CurrentControlSet\Services\)";

// With its variables expanded. Empty if there is none.
std::wstring text_at(HKEY root, const std::wstring& key, const std::wstring& name) {
  wchar_t text[4096] = {};
  DWORD size = sizeof text;
  return RegGetValueW(root, key.c_str(), name.c_str(), RRF_RT_REG_SZ, nullptr, text, &size) == ERROR_SUCCESS
             ? text
             : L"";
}

DWORD machine_number(const std::wstring& key, const wchar_t* name) {
  DWORD number = 0;
  DWORD size = sizeof number;
  RegGetValueW(HKEY_LOCAL_MACHINE, key.c_str(), name, RRF_RT_REG_DWORD, nullptr, &number, &size);
  return number;
}

std::vector<std::wstring> subkeys_of(HKEY root, const wchar_t* key) {
  std::vector<std::wstring> names;
  HKEY open = nullptr;
  if (RegOpenKeyExW(root, key, 0, KEY_ENUMERATE_SUB_KEYS, &open) != ERROR_SUCCESS) return names;
  wchar_t name[MAX_PATH] = {};
  for (DWORD index = 0; RegEnumKeyW(open, index, name, MAX_PATH) == ERROR_SUCCESS; ++index)
    names.emplace_back(name);
  RegCloseKey(open);
  return names;
}

// The file that a service's command line starts, with long names. Without quotes, Windows tries each space as
// the end of the name.
std::wstring program_of_command(std::wstring line) {
  const bool is_quoted = line.starts_with(L'"');
  if (is_quoted) line = line.substr(1, line.find(L'"', 1) - 1);
  if (line.starts_with(LR"(\??\)") || line.starts_with(LR"(\\?\)")) line.erase(0, 4);
  for (size_t end = 0; end < line.size();) {
    end = is_quoted ? line.size() : line.find(L' ', end + 1);
    const std::filesystem::path name = std::filesystem::path(line.substr(0, end)).lexically_normal();
    for (const std::wstring& file : {name.native(), name.native() + L".exe"}) {
      wchar_t full[MAX_PATH] = {};
      if ((GetFileAttributesW(file.c_str()) & FILE_ATTRIBUTE_DIRECTORY) == 0 &&
          GetLongPathNameW(file.c_str(), full, MAX_PATH) != 0)
        return full;
    }
  }
  return {};
}

// The name of a service that is not disabled, by its program.
std::map<std::wstring, std::wstring, IgnoringCase> find_services() {
  std::map<std::wstring, std::wstring, IgnoringCase> services;
  for (const std::wstring& name : subkeys_of(HKEY_LOCAL_MACHINE, kServices)) {
    const std::wstring key = kServices + name;
    if (machine_number(key, L"Start") != SERVICE_DISABLED)
      services.emplace(program_of_command(text_at(HKEY_LOCAL_MACHINE, key, L"ImagePath")), name);
  }
  return services;
}

// Windows takes a 32-bit program for an installer by its name, unless its manifest gives a level.
bool seems_an_installer(const std::filesystem::path& program) {
  const std::wstring name = in_upper_case(program.filename());
  const auto is_in_name = [&](const wchar_t* word) { return name.find(word) != std::wstring::npos; };
  return (is_in_name(L"INSTALL") || is_in_name(L"SETUP") || is_in_name(L"UPDATE")) &&
         ProgramFile(program).is_32_bit() &&
         machine_number(LR"(Software\Microsoft\Windows\CurrentVersion\Policies\System)",
                        L"EnableInstallerDetection") != 0;
}

// What makes Windows elevate the program. Null if nothing does.
const char* cause_of_elevation(const std::filesystem::path& program) {
  const auto layers_in = [&](HKEY root, const std::wstring& software) {
    return in_upper_case(text_at(root, software + kLayers, program)) + L' ';
  };
  const std::wstring for_all =
      layers_in(HKEY_LOCAL_MACHINE, L"Software") + layers_in(HKEY_LOCAL_MACHINE, LR"(Software\WOW6432Node)");
  std::wstring layers = for_all;
  // Only the users who are logged on can be seen.
  static const std::vector<std::wstring> kUsers = subkeys_of(HKEY_USERS, L"");
  for (const std::wstring& user : kUsers) layers += layers_in(HKEY_USERS, user + L"\\Software");
  if (layers.find(L"RUNASADMIN ") != std::wstring::npos) return "its compatibility setting RUNASADMIN";
  if (layers.find(L"RUNASHIGHEST ") != std::wstring::npos) return "its compatibility setting RUNASHIGHEST";
  if (for_all.find(L"RUNASINVOKER ") != std::wstring::npos) return nullptr;

  ACTIVATION_CONTEXT_RUN_LEVEL_INFORMATION asked{};
  if (const Manifest manifest = manifest_of(program); manifest)
    QueryActCtxW(0, manifest.get(), nullptr, RunlevelInformationInActivationContext, &asked, sizeof asked,
                 nullptr);
  if (asked.RunLevel == ACTCTX_RUN_LEVEL_REQUIRE_ADMIN) return "requireAdministrator in its manifest";
  if (asked.RunLevel == ACTCTX_RUN_LEVEL_HIGHEST_AVAILABLE) return "highestAvailable in its manifest";
  if (asked.UiAccess != 0) return "uiAccess in its manifest";
  if (asked.RunLevel == ACTCTX_RUN_LEVEL_UNSPECIFIED && seems_an_installer(program))
    return "its name, by which Windows takes it for an installer";
  return nullptr;
}

}  // namespace

std::string conflict_with_stub(const std::filesystem::path& program) {
  if (const char* cause = cause_of_elevation(program))
    return "it needs elevation because of " + std::string(cause) +
           ", and under a rule Windows would not elevate it";
  static const auto kByProgram = find_services();
  const auto service = kByProgram.find(program);
  if (service == kByProgram.end()) return {};
  return "it is the program of the service '" + to_utf8(service->second) +
         "', and under a rule the service manager would start and watch the stub in its place";
}

}  // namespace secheap::rules
