#include "windows/win32.h"

#include <iterator>
#include <stdexcept>

namespace secheap {

std::wstring to_wide(std::string_view utf8) {
  std::wstring wide(utf8.size(), L'\0');
  wide.resize(MultiByteToWideChar(CP_UTF8, 0, utf8.data(), static_cast<int>(utf8.size()), wide.data(),
                                  static_cast<int>(wide.size())));
  return wide;
}

std::string to_utf8(std::wstring_view wide) {
  std::string utf8(3 * wide.size(), '\0');
  utf8.resize(WideCharToMultiByte(CP_UTF8, 0, wide.data(), static_cast<int>(wide.size()), utf8.data(),
                                  static_cast<int>(utf8.size()), nullptr, nullptr));
  return utf8;
}

std::string describe_error(DWORD error) {
  constexpr DWORD kFlags =
      FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS | FORMAT_MESSAGE_MAX_WIDTH_MASK;
  wchar_t buffer[512];
  const DWORD length = FormatMessageW(kFlags, nullptr, error, 0, buffer, DWORD{std::size(buffer)}, nullptr);
  std::string text = to_utf8({buffer, length});
  text.erase(text.find_last_not_of(". \r\n") + 1);
  if (const size_t insert = text.find("%1"); insert != std::string::npos) text.replace(insert, 2, "it");
  const std::string number = "error " + std::to_string(error);
  return text.empty() ? number : text + " (" + number + ")";
}

void throw_error(const std::string& action, DWORD error) {
  throw std::runtime_error(action + ": " + describe_error(error));
}

void throw_last_error(std::string_view action) {
  const DWORD error = GetLastError();
  throw_error(std::string(action), error);
}

Handle open_shared(const std::filesystem::path& path, DWORD access, DWORD flags) {
  return Handle(CreateFileW(path.c_str(), access, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE,
                            nullptr, OPEN_EXISTING, flags, nullptr));
}

std::wstring registry_text(HKEY root, const std::wstring& key, const std::wstring& name) {
  wchar_t text[4096] = {};
  DWORD size = sizeof text;
  return RegGetValueW(root, key.c_str(), name.c_str(), RRF_RT_REG_SZ, nullptr, text, &size) == ERROR_SUCCESS
             ? text
             : L"";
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

}  // namespace secheap
