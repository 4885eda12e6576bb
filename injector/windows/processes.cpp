#include "windows/processes.h"

#include "common/platform.h"
#include "inject/files.h"
#include "windows/win32.h"

// These headers must follow windows.h.
#include <psapi.h>
#include <tlhelp32.h>

namespace secheap {

void for_each_process(const std::function<void(const LiveProcess& process, HANDLE handle)>& visit) {
  const Handle snapshot(CreateToolhelp32Snapshot(TH32CS_SNAPPROCESS, 0));
  if (!snapshot) throw_last_error("cannot list the processes");
  std::wstring path(UNICODE_STRING_MAX_CHARS, L'\0');
  PROCESSENTRY32W entry{.dwSize = sizeof entry};
  for (BOOL more = Process32FirstW(snapshot.get(), &entry); more;
       more = Process32NextW(snapshot.get(), &entry)) {
    const Handle process(OpenProcess(PROCESS_QUERY_LIMITED_INFORMATION, FALSE, entry.th32ProcessID));
    auto length = static_cast<DWORD>(path.size());
    const bool has_path = process && QueryFullProcessImageNameW(process.get(), 0, path.data(), &length);
    visit({os::key_of(entry.th32ProcessID), entry.th32ParentProcessID,
           to_utf8(has_path ? path.c_str() : entry.szExeFile)},
          process.get());
  }
}

bool is_named(const LiveProcess& process, const std::string& name) {
  const std::filesystem::path image = to_path(process.image);
  for (const std::filesystem::path& wanted : {to_path(name), to_path(name + ".exe")}) {
    std::error_code unseen;
    if (wanted.has_parent_path() ? image.is_absolute() && equivalent(image, wanted, unseen)
                                 : same_name(image.filename().native(), wanted.native()))
      return true;
  }
  return false;
}

std::vector<std::filesystem::path> modules_of(HANDLE process) {
  constexpr size_t kMostModules = 4096;
  std::vector<HMODULE> modules(kMostModules);
  DWORD size = 0;
  if (!EnumProcessModulesEx(process, modules.data(), kMostModules * sizeof(HMODULE), &size, LIST_MODULES_ALL))
    return {};
  modules.resize(smaller<size_t>(size / sizeof(HMODULE), kMostModules));
  std::wstring name(UNICODE_STRING_MAX_CHARS, L'\0');
  std::vector<std::filesystem::path> paths;
  for (HMODULE module : modules)
    paths.emplace_back(
        name.substr(0, GetModuleFileNameExW(process, module, name.data(), UNICODE_STRING_MAX_CHARS)));
  return paths;
}

}  // namespace secheap
